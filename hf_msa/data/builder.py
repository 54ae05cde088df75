"""Base class of the `datasets` builders in dataset_scripts/, and their command-line entry point."""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa
from datasets import ArrowBasedBuilder, BuilderConfig, DatasetInfo, SplitGenerator
from datasets.builder import Key

from hf_msa.common.errors import InputError
from hf_msa.common.logging import log_to_console
from hf_msa.common.paths import is_file
from hf_msa.data.checksums import compute_cache_key
from hf_msa.data.loading import load_corpus
from hf_msa.data.options import DEFAULT_OPTIONS, SourceOptions, add_source_arguments
from hf_msa.data.prepare import prepare_dataset
from hf_msa.data.schema import build_stored_features, get_feature_type_columns

FEATURE_ROWS_BY_CONFIG = {"aligned": "words", "unaligned": "frames"}


class CorpusBuilder(ArrowBasedBuilder):
    """Builds a dataset from a local source. Each subclass describes one corpus.

    Args:
        config_name: The name of an entry of `BUILDER_CONFIGS`.
        source: MMSA's download directory, or any source that `hf-msa prepare` accepts.
        options: Options for parsing `source`.
        **kwargs: Passed to `ArrowBasedBuilder`.

    Attributes:
        CITATION: The citation of the corpus.
        LABELS: Label columns by config name, for configs that select labels instead of feature alignment.
    """

    BUILDER_CONFIGS: ClassVar = [
        BuilderConfig("aligned", description="word-aligned features: one frame per word"),
        BuilderConfig("unaligned", description="features at their native frame rates"),
    ]
    CITATION: ClassVar[str]
    LABELS: ClassVar[dict[str, tuple[str, ...]]] = {}

    def __init__(self, config_name: str, source: str, options: SourceOptions = DEFAULT_OPTIONS, **kwargs: Any) -> None:
        self.corpus = load_corpus(*self.resolve_config(config_name, source, options))
        # The paths in cache_files depend on the content and options, so a modified source gets a new config_id.
        cache_key = compute_cache_key(
            self.corpus.info, build_stored_features(self.corpus.info), self.corpus.splits.cache_files
        )
        super().__init__(config_name=config_name, config_id=f"{config_name}-{cache_key}", **kwargs)

    def _info(self) -> DatasetInfo:
        return DatasetInfo(
            description=self.__doc__ or "", citation=self.CITATION, features=build_stored_features(self.corpus.info)
        )

    def _split_generators(self, dl_manager: object) -> list[SplitGenerator]:
        return [SplitGenerator(split, {"split": split}) for split in self.corpus.splits]

    def _generate_tables(self, split: str) -> Iterator[tuple[Key, pa.Table]]:
        for index, table in enumerate(self.corpus.splits[split].with_format("arrow").iter(batch_size=256)):
            for column, value in get_feature_type_columns(self.corpus.info).items():
                table = table.append_column(column, pa.repeat(value, len(table)))
            yield Key(0, index), table

    @classmethod
    def main(cls) -> None:
        """Parses the command line and writes the corpus as a prepared dataset."""
        parser = argparse.ArgumentParser(description=cls.__doc__)
        parser.add_argument("config", choices=[config.name for config in cls.BUILDER_CONFIGS])
        parser.add_argument("source", help="MMSA's download directory, or any source that `hf-msa prepare` accepts")
        parser.add_argument("out_dir", type=Path, help="new or empty output directory, loadable with `load_dataset`")
        add_source_arguments(parser)
        args = parser.parse_args()
        try:
            source, options = cls.resolve_config(args.config, args.source, SourceOptions.from_arguments(args))
            with log_to_console():
                prepare_dataset(source, args.out_dir, options)
        except (InputError, OSError) as error:
            sys.exit(f"error: {error}")

    @classmethod
    def resolve_config(cls, config_name: str, source: str, options: SourceOptions) -> tuple[str, SourceOptions]:
        """Resolves a builder config to a source path and its options.

        Args:
            config_name: The name of an entry of `BUILDER_CONFIGS`.
            source: MMSA's download directory, or any source that `hf-msa prepare` accepts.
            options: The user's options.

        Returns:
            The config's MMSA pickle if `source` contains one, else `source`; and `options` with the config's
            `label_column` or `feature_rows`.

        Raises:
            InputError: If `config_name` is unknown.
        """
        config_names = [config.name for config in cls.BUILDER_CONFIGS]
        if config_name not in config_names:
            raise InputError(f"config_name must be one of {', '.join(config_names)}, got {config_name!r}")
        if config_name in cls.LABELS:
            return source, replace(options, label_column=cls.LABELS[config_name])
        candidate_paths = (
            Path(source, subdirectory, f"{config_name}_{token_count}.pkl")
            for subdirectory in ("", "Processed")
            for token_count in (50, 39)
        )
        path = next(filter(is_file, candidate_paths), source)
        return str(path), replace(options, feature_rows=FEATURE_ROWS_BY_CONFIG[config_name])
