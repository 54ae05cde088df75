"""Reader for MAG-BERT, MISA and MMIM pickles, which store unpadded lists of `(inputs, label, segment)`."""

from typing import Any, NamedTuple

from hf_msa.common.errors import InputError
from hf_msa.data.feature_validation import to_frame_array
from hf_msa.data.options import SourceOptions
from hf_msa.data.parsing import add_error_location, parse_clip_id, parse_label, parse_text
from hf_msa.data.records import ClipRecord, ParsedSource

# The inputs are (words, visual, acoustic) for MAG-BERT and (word ids, visual, acoustic, words) for MISA. MMIM appends
# the two sequence lengths to MISA's inputs.
LAYOUTS_BY_INPUT_COUNT = {3: "MAG-BERT", 4: "MISA", 6: "MMIM"}


class SplitExamples(NamedTuple):
    """The unpickled examples of one split.

    Attributes:
        location: The file and key of the examples, for error messages.
        split: The normalized split name.
        examples: The `(inputs, label, segment)` tuples.
    """

    location: str
    split: str
    examples: list


def read_misa(splits: list[SplitExamples], options: SourceOptions) -> ParsedSource:
    """Parses MAG-BERT, MISA or MMIM examples.

    Args:
        splits: The examples of each split.
        options: The source options. `feature_rows` defaults to "frames" for MMIM and to "words" otherwise.

    Returns:
        The parsed source.

    Raises:
        InputError: If an example is malformed.
    """
    clips = []
    layouts = set()
    for split_location, split, examples in splits:
        for index, example in enumerate(examples):
            location = f"{split_location}[{index}]"
            with add_error_location(location):
                if not (_has_length(example, 3) and _has_length(example[0], *LAYOUTS_BY_INPUT_COUNT)):
                    raise InputError(
                        "expected a tuple ((words, visual, acoustic, ...), label, segment), "
                        f"got a {type(example).__name__} with another structure"
                    )
                layouts.add(LAYOUTS_BY_INPUT_COUNT[len(example[0])])
                clips.append(_parse_example(location, split, *example))
    parsed = ParsedSource(f"{' and '.join(sorted(layouts))} pickle", clips)
    default_feature_rows = "frames" if "MMIM" in layouts else "words"
    if (options.feature_rows or default_feature_rows) == "words":
        parsed.set_alignment(map(_is_word_aligned, clips))
    return parsed


def _has_length(value: object, *lengths: int) -> bool:
    """Returns whether `value` is a list or tuple whose length is in `lengths`."""
    return isinstance(value, list | tuple) and len(value) in lengths


def _is_word_aligned(clip: ClipRecord) -> bool:
    word_count = len(clip.text.split())
    return all(len(frames) in (0, word_count) for frames in clip.features.values())


def _parse_example(location: str, split: str, inputs: Any, label: object, segment: object) -> ClipRecord:
    words = inputs[0] if len(inputs) == 3 else inputs[3]
    if not isinstance(words, list | tuple) and getattr(words, "ndim", 0) != 1:
        raise InputError(f"words must be a list or a 1-D array, got {type(words).__name__}")
    features = {"audio": to_frame_array(inputs[2]), "vision": to_frame_array(inputs[1])}
    video_id, clip_id = parse_clip_id(parse_text(segment))
    text = " ".join(map(parse_text, words))
    return ClipRecord(location, split, video_id, clip_id, text, parse_label(label), features)
