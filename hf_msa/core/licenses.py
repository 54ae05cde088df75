"""Validation of license ids. The Hub rejects a card whose metadata has an unknown id."""

from difflib import get_close_matches

from hf_msa.common.errors import InputError

LICENSE_LIST_URL = "https://huggingface.co/docs/hub/repositories-licenses"
_LICENSE_IDS = """
    afl-3.0 agpl-3.0 apache-2.0 apple-amlr apple-ascl artistic-2.0 bigcode-openrail-m bigscience-bloom-rail-1.0
    bigscience-openrail-m bsd bsd-2-clause bsd-3-clause bsd-3-clause-clear bsl-1.0 c-uda cc cc-by-2.0 cc-by-2.5
    cc-by-3.0 cc-by-4.0 cc-by-nc-2.0 cc-by-nc-3.0 cc-by-nc-4.0 cc-by-nc-nd-3.0 cc-by-nc-nd-4.0 cc-by-nc-sa-2.0
    cc-by-nc-sa-3.0 cc-by-nc-sa-4.0 cc-by-nd-4.0 cc-by-sa-3.0 cc-by-sa-4.0 cc0-1.0 cdla-permissive-1.0
    cdla-permissive-2.0 cdla-sharing-1.0 creativeml-openrail-m deepfloyd-if-license ecl-2.0 epl-1.0 epl-2.0 etalab-2.0
    eupl-1.1 eupl-1.2 fair-noncommercial-research-license gemma gfdl gpl gpl-2.0 gpl-3.0 grok2-community h-research
    intel-research isc lgpl lgpl-2.1 lgpl-3.0 lgpl-lr llama2 llama3 llama3.1 llama3.2 llama3.3 llama4 lppl-1.3c mit
    mpl-2.0 ms-pl ncsa odbl odc-by ofl-1.1 openmdw-1.0 openrail openrail++ osl-3.0 other pddl postgresql unknown
    unlicense wtfpl zlib
"""


def check_license(license: str | None) -> None:
    """Validates a license id, without a network request.

    Args:
        license: A Hub license id, or None for no license.

    Raises:
        InputError: `license` is not a Hub license id. The message suggests the closest id.
    """
    license_ids = _LICENSE_IDS.split()
    if license and license not in license_ids:
        matches = get_close_matches(license.lower().replace(" ", "-"), license_ids, n=1)
        suggestion = f"did you mean {matches[0]!r}? " if matches else ""
        raise InputError(f"license {license!r} is not a Hub license id; {suggestion}See {LICENSE_LIST_URL}")
