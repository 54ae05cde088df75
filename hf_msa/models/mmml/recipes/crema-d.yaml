# The transcripts carry no emotion, so the text encoder and the fusion layers are small. The upper layers of this
# audio encoder are specialized for characters.
modalities: [text, audio]
finetune_audio_encoder: true
audio_encoder: facebook/wav2vec2-base-960h
audio_depth: 0.5
frozen_audio_layers: 2
audio_pooling_layer: 2
modality_dropout: 0
hidden_size: 128
num_layers: 2
num_heads: 4
feed_forward_size: 512
head_sizes: [128, 64]
dropout: 0.1
learning_rate: 5.0e-4
encoder_learning_rate: 5.0e-5
