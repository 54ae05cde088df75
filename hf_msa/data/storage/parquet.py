"""Streaming Parquet writer for one split."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hf_msa.data.records import ClipRecord
from hf_msa.data.schema import METADATA_PREFIX, CorpusInfo, build_stored_features, get_feature_type_columns

ROW_GROUP_BYTES = 8 * 2**20


class SplitWriter:
    """Writes clips to a Parquet file, in row groups of about `ROW_GROUP_BYTES`.

    Args:
        path: The output file.
        info: The dataset metadata, which determines the schema.
    """

    def __init__(self, path: Path, info: CorpusInfo) -> None:
        path.parent.mkdir(exist_ok=True)
        self.feature_type_columns = get_feature_type_columns(info)
        self.schema = build_stored_features(info).arrow_schema
        self.writer = pq.ParquetWriter(path, self.schema, compression="zstd", use_dictionary=False)
        self.buffered_rows: list[dict[str, Any]] = []
        self.buffered_bytes = 0

    def add_clip(self, clip: ClipRecord) -> None:
        """Buffers a clip, and flushes the buffer if it exceeds `ROW_GROUP_BYTES`.

        Args:
            clip: A cleaned clip.
        """
        start, end = clip.span or (None, None)
        features = {f"{modality}_features": frames for modality, frames in clip.features.items()}
        self.buffered_rows.append(
            {
                "id": clip.id,
                "video_id": clip.video_id,
                "clip_id": clip.clip_id,
                "text": clip.text,
                "speaker": clip.speaker or None,
                "label": clip.label,
                "start": start,
                "end": end,
                **features,
                **{METADATA_PREFIX + name: cell for name, cell in clip.metadata.items()},
                **self.feature_type_columns,
            }
        )
        self.buffered_bytes += len(clip.text) + sum(frames.nbytes for frames in features.values())
        if self.buffered_bytes > ROW_GROUP_BYTES:
            self.flush()

    def flush(self) -> None:
        """Writes the buffered rows as a row group."""
        if self.buffered_rows:
            arrays = [
                _to_arrow_array([row.get(column.name) for row in self.buffered_rows], column.type)
                for column in self.schema
            ]
            self.writer.write_table(pa.Table.from_arrays(arrays, schema=self.schema))
        self.buffered_rows = []
        self.buffered_bytes = 0

    def close(self) -> None:
        """Flushes the buffer and closes the file."""
        with self.writer:
            self.flush()


def _to_arrow_array(values: list, data_type: pa.DataType) -> pa.Array:
    if not isinstance(data_type, pa.ExtensionType):
        return pa.array(values, data_type)
    # Build Array2D columns from offsets, because `datasets` would create a Python object for every frame.
    frames = np.concatenate(values)
    frame_offsets = np.arange(len(frames) + 1) * frames.shape[1]
    frame_lists = pa.ListArray.from_arrays(frame_offsets, frames.ravel())
    clip_offsets = np.cumsum([0, *map(len, values)])
    return pa.ExtensionArray.from_storage(data_type, pa.ListArray.from_arrays(clip_offsets, frame_lists))
