"""Dependencies of the bundled code. Importing this module checks their versions before other imports can fail."""

from transformers.utils.versions import require_version

# Inference Endpoints' default image has torch 2.6. A higher minimum would upgrade torch and break torchvision.
_IMPORT_TIME_REQUIREMENTS = ("transformers>=5.27.1", "huggingface_hub>=2.9", "torch>=2.6")
BASE_REQUIREMENTS = (*_IMPORT_TIME_REQUIREMENTS, "ftfy>=6.3.1", "py3langid>=0.4")
MEDIA_REQUIREMENTS = (
    "av>=19.2",
    "ctranslate2>=4.9.6",
    "onnxruntime>=1.32",
    "opencv-contrib-python-headless>=5.1",
    "silero-vad>=6.3",
)
# Saving removes these lines of earlier releases from requirements.txt. Add the old line when a minimum version changes.
OBSOLETE_REQUIREMENTS = ("torch>=2.11",)

for requirement in _IMPORT_TIME_REQUIREMENTS:
    require_version(
        requirement, f'This checkpoint requires a newer library version. Run: pip install --upgrade "{requirement}"'
    )
