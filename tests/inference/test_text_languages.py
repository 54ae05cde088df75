"""Abstention on text in a language that the model was not trained on."""

import subprocess
import sys

import pytest
from factories import build_model, read_csv
from transformers import BertTokenizer

from hf_msa.cli import main
from hf_msa.common.errors import InputError
from hf_msa.common.text import import_dependency
from hf_msa.core.serialization import save_checkpoint
from hf_msa.inference import language_check
from hf_msa.inference.pipeline import MSAPipeline

NON_ENGLISH_TEXTS = {
    "German": "Das Essen war kalt und die Bedienung unfreundlich",
    "French": "Je déteste ce restaurant",
    "Spanish": "El servicio fue muy malo y lento",
    "Russian": "Отличный фильм",
    "Arabic": "هذا الفيلم رائع جدا",
    "Chinese": "这个iPhone很好用",
    "Japanese": "この映画は最高です",
    "Amharic": "ፊልሙ መጥፎ ነበር!",
    "Thai": "หนังเรื่องนี้ดีมาก",
}
ENGLISH_TEXTS = [
    *("ok", "Yup", "meh", "Bye-bye!", "I gotta go.", "GO, GO, GO!", "ngl kinda mid tbh", "omg sooo gud"),
    *("Uma Thurman.", "Gérard Depardieu", "Boutros Boutros Gali.", "Zhang Yimou rocks", "tiramisu was divine"),
    *("loved 寿司", "meh ¯\\_(ツ)_/¯", "nice @der_echte_mueller https://example.com/nicht/sehr/gut", "isnâ€™t good"),
]


@pytest.fixture(scope="module")
def pipeline(encoder):
    model, processor = build_model("tmrn", encoder)
    return MSAPipeline(model, processor=processor)


@pytest.mark.parametrize(("language", "text"), NON_ENGLISH_TEXTS.items())
def test_reason_includes_detected_language(pipeline, language, text):
    for result in (pipeline({"text": text, "audio_features": [[1] * 6]}), pipeline.answer({"inputs": text})):
        assert result["score"] is None
        assert result["reason"] == f"the text is in {language}, and the model was trained on English"
    assert pipeline(text, abstain=False)["score"] is not None


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("Dutch", "Deze film is geweldig, of je nu jong of oud bent"),
        ("German", "Ich liebe The Matrix, ein wunderbarer Film"),
        ("Arabic", "هذا الفيلم رائع جدا it"),
    ],
)
def test_single_english_function_word_does_not_bypass_check(pipeline, language, text):
    assert pipeline(text)["reason"].startswith(f"the text is in {language}")


def test_short_english_names_and_slang_are_scored(pipeline):
    assert [text for text in ENGLISH_TEXTS if pipeline({"text": text})["score"] is None] == []


def test_predict_writes_reason_column(pipeline, tmp_path):
    save_checkpoint(pipeline.model, pipeline.processor, tmp_path / "model")
    (tmp_path / "clips.csv").write_text(f"text\n{NON_ENGLISH_TEXTS['German']}\nthe film was good\n")
    main(["predict", str(tmp_path / "model"), str(tmp_path / "clips.csv"), "--output", str(tmp_path / "scores.csv")])
    german, english = read_csv(tmp_path / "scores.csv")
    assert not german["prediction"] and "German" in german["reason"] and english["prediction"]


@pytest.mark.parametrize("settings", [{"language": "de"}, {"modalities": "audio"}])
def test_german_text_is_scored_by_german_or_audio_only_model(encoder, settings):
    model, processor = build_model("tmrn", encoder, **settings)
    clip = {"text": NON_ENGLISH_TEXTS["German"], "audio_features": [[1] * 6]}
    assert "reason" not in MSAPipeline(model, processor=processor)(clip)


def test_english_fast_path_skips_language_identifier(monkeypatch):
    monkeypatch.setattr(language_check, "rank_languages", pytest.fail)
    tokens = ["[UNK]", "wonderful", "although", "disappointing", *"abcdeginqrtuvw"]
    tokens += [f"##{letter}" for letter in "abcdeginqrtuvw"]
    tokenizer = BertTokenizer(vocab={token: index for index, token in enumerate(tokens)})
    check = language_check.LanguageCheck(["en"], tokenizer)
    assert not any(
        map(check.get_abstention_reason, ["it was superb", "wonderful although disappointing", "superb", ""])
    )


@pytest.mark.parametrize("module_name", ["ftfy", "py3langid.langid"])
def test_missing_dependency_error_includes_install_command(module_name, monkeypatch):
    monkeypatch.setitem(sys.modules, module_name, None)
    with pytest.raises(InputError, match=f"pip install {module_name.partition('.')[0]}$"):
        import_dependency.__wrapped__(module_name)


def test_checkpoint_loads_and_scores_ascii_without_text_libraries(pipeline, tmp_path):
    save_checkpoint(pipeline.model, pipeline.processor, tmp_path)
    script = """
import sys
sys.modules.update(hf_msa=None, ftfy=None, py3langid=None)
from transformers import AutoModel, AutoProcessor
model, processor = (auto.from_pretrained(sys.argv[1], trust_remote_code=True) for auto in (AutoModel, AutoProcessor))
print(model(**processor("good")).logits.item())
"""
    output = subprocess.run([sys.executable, "-c", script, tmp_path], check=True, capture_output=True).stdout
    assert float(output) == pytest.approx(pipeline("good")["score"], abs=1e-5)
