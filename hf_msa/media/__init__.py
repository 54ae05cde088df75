"""Media processing: demuxing, decoding, VAD, ASR, forced alignment, subtitles and face detection."""
