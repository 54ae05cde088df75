"""Parity tests of outputs and losses against MMSA. They require `pip install --no-deps MMSA==2.2.1`."""

from types import SimpleNamespace

import mmsa
import numpy as np
import pytest
import torch
from factories import MODELS
from torch import nn
from transformers import AutoModel, BertConfig, BertModel

from hf_msa.metrics.functional import compute_sims_metrics
from hf_msa.models.mmim.modeling import entropy

pytestmark = pytest.mark.skipif(not mmsa.is_installed(), reason="MMSA is not installed")
BATCH_SIZE = 24
SEQUENCE_LENGTH = 9
FEATURE_DIMS = (768, 5, 20)
MMSA_MODALITY_NAMES = {"text": "text", "audio": "audio", "vision": "video"}


@pytest.fixture(scope="module")
def bert_directory(encoder, tmp_path_factory):
    """A one-layer BERT with the hidden size of 768 that MMSA hard-codes."""
    directory = tmp_path_factory.mktemp("bert")
    for file in encoder.glob("tokenizer*"):
        file.copy_into(directory)
    BertModel(BertConfig(vocab_size=50, num_hidden_layers=1, intermediate_size=8)).save_pretrained(directory)
    return str(directory)


@pytest.fixture
def model_pair_factory(bert_directory):
    """A factory for both models and their inputs. The clips are unpadded, because MMSA does not mask padding."""

    def build_model_pair(name, mmsa_settings=None, **settings):
        torch.manual_seed(0)
        model = MODELS[name].from_text_encoder(bert_directory, audio_width=5, vision_width=20, **settings).eval()
        args = mmsa.load_hyperparameters(
            name,
            FEATURE_DIMS,
            bert_directory,
            **{"device": "cpu", "seq_lens": SEQUENCE_LENGTH, **(mmsa_settings or {})},
        )
        batch = {
            "input_ids": torch.randint(5, 50, (BATCH_SIZE, SEQUENCE_LENGTH)),
            "attention_mask": torch.ones(BATCH_SIZE, SEQUENCE_LENGTH).long(),
        }
        for modality, width in (("audio", 5), ("vision", 20)):
            batch |= {
                f"{modality}_features": torch.randn(BATCH_SIZE, SEQUENCE_LENGTH, width),
                f"{modality}_mask": batch["attention_mask"],
            }
        batch |= {
            "piece_words": torch.arange(SEQUENCE_LENGTH).expand(BATCH_SIZE, -1),
            "word_mask": batch["attention_mask"],
        }
        states = AutoModel.from_pretrained(bert_directory)(batch["input_ids"])[0]
        return (
            model,
            mmsa.build_model(name, args).eval(),
            batch,
            mmsa.convert_inputs(name, batch | {"text_states": states}),
        )

    return build_model_pair


@torch.no_grad()
def copy_parameters(module, *sources):
    """Copies `sources`, each a module or a tensor, into the parameters of `module`, in order."""
    tensors = []
    for source in sources:
        tensors.extend(source.parameters() if isinstance(source, nn.Module) else [source])
    for target, source in zip(module.parameters(), tensors, strict=True):
        target.copy_(source.reshape(target.shape) if source.ndim != target.ndim else source)


def assert_matches_reference(actual, expected):
    assert expected.numel() == 1 or expected.std() > 1e-4
    torch.testing.assert_close(actual, expected, atol=2e-5, rtol=1e-4)


def copy_encoders(model, reference):
    for modality, name in MMSA_MODALITY_NAMES.items():
        subnet = getattr(reference, f"{name}_subnet")
        subnet.norm = nn.Identity()  # In hf_msa, the processor standardizes the features instead.
        copy_parameters(model.encoders[modality], subnet)


def test_ef_lstm_matches_mmsa(model_pair_factory):
    model, reference, batch, inputs = model_pair_factory("ef-lstm", num_layers=4)
    reference.norm = nn.Identity()
    copy_parameters(model.lstms, reference.lstm)
    copy_parameters(model.head, reference.linear, reference.out)
    assert_matches_reference(model(**batch).logits, reference(*inputs)["M"])


def test_tfn_matches_mmsa(model_pair_factory):
    model, reference, batch, inputs = model_pair_factory("tfn")
    copy_encoders(model, reference)
    copy_parameters(model.head, *(getattr(reference, f"post_fusion_layer_{n}") for n in (1, 2, 3)))
    assert_matches_reference(model(**batch).logits, reference(*inputs)["M"])


def test_lmf_matches_mmsa(model_pair_factory):
    model, reference, batch, inputs = model_pair_factory("lmf")
    factors = torch.cat([getattr(reference, f"{name}_factor") for name in MMSA_MODALITY_NAMES.values()], 1)
    copy_encoders(model, reference)
    copy_parameters(model.head, factors, reference.fusion_weights, reference.fusion_bias)
    assert_matches_reference(model(**batch).logits, reference(*inputs)["M"])


def test_mfn_matches_mmsa(model_pair_factory):
    model, reference, batch, inputs = model_pair_factory("mfn")
    for view, cell in zip(model.encoders.values(), (reference.lstm_l, reference.lstm_a, reference.lstm_v), strict=True):
        copy_parameters(view, cell.weight_ih, cell.bias_ih + cell.bias_hh, cell.weight_hh)
    first_layer = [
        torch.cat([getattr(reference.gamma1_fc1, n), getattr(reference.gamma2_fc1, n)]) for n in ("weight", "bias")
    ]
    gates = (
        first_layer[0][:, :-400],
        first_layer[1],
        first_layer[0][:, -400:],
        reference.gamma1_fc2,
        reference.gamma2_fc2,
    )
    copy_parameters(model.memory, reference.att2_fc1, reference.att2_fc2, *gates)
    copy_parameters(model.attention, reference.att1_fc1, reference.att1_fc2)
    copy_parameters(model.head, reference.out_fc1, reference.out_fc2)
    assert_matches_reference(model(**batch).logits, reference(*inputs)["M"])


def test_mult_matches_mmsa(model_pair_factory):
    model, reference, batch, inputs = model_pair_factory("mult", {"attn_mask": False}, positions=False)

    def copy_transformer(transformer, reference_transformer):
        for layer, source in zip(transformer.layers, reference_transformer.layers, strict=True):
            attention, size = source.self_attn, source.embed_dim
            weight, bias = attention.in_proj_weight, attention.in_proj_bias
            projections = (weight[:size], bias[:size], weight[size:], bias[size:], attention.out_proj)
            copy_parameters(layer, source.layer_norms, *projections, source.fc1, source.fc2)

    letters = {"text": "l", "audio": "a", "vision": "v"}
    for modality, letter in letters.items():
        copy_parameters(
            model.encoders[modality], getattr(reference, f"proj_{letter}").weight.permute(2, 0, 1).flatten(0, 1)
        )
        copy_transformer(model.memories[modality], getattr(reference, f"trans_{letter}_mem"))
        for source, transformer in model.cross[modality].items():
            copy_transformer(transformer, getattr(reference, f"trans_{letter}_with_{letters[source]}"))
    copy_parameters(model.head, reference.proj1, reference.proj2, reference.out_layer)
    assert_matches_reference(model(**batch).logits, reference(*inputs)["M"])


def test_misa_matches_mmsa(model_pair_factory):
    model, reference, batch, inputs = model_pair_factory("misa")
    for modality, letter in (("text", "t"), ("audio", "a"), ("vision", "v")):
        layer_names = () if modality == "text" else ("rnn1", "layer_norm", "rnn2")
        lstm_layers = [getattr(reference, letter + name) for name in layer_names]
        copy_parameters(model.encoders[modality], *lstm_layers, getattr(reference, f"project_{letter}"))
        copy_parameters(model.private[modality], getattr(reference, f"private_{letter}"))
        copy_parameters(model.decoders[modality], getattr(reference, f"recon_{letter}"))
    copy_parameters(model.shared, reference.shared)
    copy_parameters(model.fusion, reference.transformer_encoder)
    copy_parameters(model.head, reference.fusion)
    output = model(**batch, labels=torch.zeros(BATCH_SIZE))
    assert_matches_reference(output.logits, reference(*inputs)["M"])

    trainer = mmsa.import_mmsa_module("trains", "misa").MISA(
        SimpleNamespace(**vars(reference.config), dataset_name="MOSI")
    )
    trainer.model = SimpleNamespace(Model=reference)
    assert_matches_reference(output.losses["reconstruction"], trainer.get_recon_loss())
    assert_matches_reference(output.losses["difference"], 0.1 * trainer.get_diff_loss())
    assert_matches_reference(output.losses["similarity"], 0.3 * trainer.get_cmd_loss())


def test_mag_bert_matches_mmsa(model_pair_factory):
    model, reference, batch, inputs = model_pair_factory("mag-bert", {"beta_shift": 0.05}, shift_limit=0.05)
    copy_parameters(model.encoders, reference.gate.W_ha, reference.gate.W_a, reference.gate.W_hv, reference.gate.W_v)
    copy_parameters(model.head, reference.bert.pooler, reference.output)
    assert_matches_reference(model(**batch).logits, reference(*inputs)["M"])


def test_self_mm_label_generation_matches_mmsa_over_four_epochs(model_pair_factory):
    model, reference, batch, inputs = model_pair_factory("self-mm")
    copy_parameters(model.encoders, reference.audio_model, reference.video_model)
    for name, branch in zip(
        ("fusion", *MMSA_MODALITY_NAMES.values()), (model.head, *model.branches.values()), strict=True
    ):
        copy_parameters(branch, *(getattr(reference, f"post_{name}_layer_{n}") for n in (1, 2, 3)))
    labels = torch.linspace(-3, 3, BATCH_SIZE)
    clip_indices = torch.arange(BATCH_SIZE)
    trainer = mmsa.import_mmsa_module("trains", "self-mm").SELF_MM(
        mmsa.load_hyperparameters(
            "self-mm", FEATURE_DIMS, "", device="cpu", train_samples=BATCH_SIZE, dataset_name="MOSI"
        )
    )
    trainer.init_labels(clip_indices, labels)
    state = model.start_state(labels)
    expected = reference(*inputs)
    features = [expected[f"Feature_{letter}"].detach() for letter in "ftav"]
    for epoch in (1, 2, 3, 4):
        output = model(**batch, labels=labels, state=state, clip_index=clip_indices)
        losses = (
            trainer.weighted_loss(expected[k], trainer.label_map[n], clip_indices, n)
            for k, n in trainer.name_map.items()
        )
        assert_matches_reference(output.logits, expected["M"])
        torch.testing.assert_close(output.loss, sum(losses), atol=1e-3, rtol=0)
        if epoch > 1:
            trainer.update_labels(*features, epoch, clip_indices, expected)
        trainer.update_features(*features, clip_indices)
        trainer.update_centers()
        state |= output.new_state
    assert min(output.losses.values()) > 0.01


def test_mmim_matches_mmsa(model_pair_factory):
    model, reference, batch, inputs = model_pair_factory("mmim")
    bounds = {"audio": reference.mi_ta, "vision": reference.mi_tv}
    fusion = reference.fusion_prj
    copy_parameters(model.encoders, reference.acoustic_enc, reference.visual_enc)
    copy_parameters(model.head, fusion.linear_3)
    copy_parameters(model.fusion, fusion.linear_1, fusion.linear_2)
    copy_parameters(model.predictors, reference.cpc_zt, reference.cpc_za, reference.cpc_zv)
    for modality, bound in bounds.items():
        torch.nn.init.constant_(bound.mlp_logvar[-1].bias, 2)  # hf_msa clamps negative log-variances to 0.
        copy_parameters(model.estimators[modality], bound.mlp_mu, bound.mlp_logvar)
        copy_parameters(model.projections[modality], bound.entropy_prj)
    labels = torch.linspace(-3, 3, BATCH_SIZE)
    previous_points = torch.randn(12, 4) / 4
    memory = {"pos": [previous_points[:7]], "neg": [previous_points[7:]]}
    output = model(**batch, labels=labels)
    expected = reference(*inputs, labels, {"tv": memory, "ta": memory})
    assert_matches_reference(output.logits, expected["M"])
    assert_matches_reference(output.losses["contrastive"], 0.1 * expected["nce"])
    # MMSA's log-likelihood omits the log_variance / 2 term of the Gaussian.
    omitted_term = sum(bound.mlp_logvar(expected["Feature_t"]).sum(-1).mean() / 2 for bound in bounds.values())
    assert_matches_reference(
        output.losses["likelihood_audio"] + output.losses["likelihood_vision"], 0.1 * (omitted_term - expected["lld"])
    )
    targets = torch.cat([labels, torch.ones(7), -torch.ones(5)])[:, None]
    total_entropy = sum(
        entropy(torch.cat([output.new_state[modality], previous_points]), targets) for modality in bounds
    )
    assert_matches_reference(total_entropy, expected["H"])


@pytest.mark.parametrize("seed", range(3))
def test_sims_metrics_match_mmsa(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(-5, 6, 300) / 5
    scores = labels + rng.normal(0, 0.5, 300)
    metric_function = mmsa.import_mmsa_module("trains", "self-mm").MetricsTop("regression").getMetics("SIMS")
    expected = metric_function(torch.tensor(scores), torch.tensor(labels))
    names = {
        "mae": "MAE",
        "corr": "Corr",
        "acc2": "Mult_acc_2",
        "acc3": "Mult_acc_3",
        "acc5": "Mult_acc_5",
        "f1": "F1_score",
    }
    assert compute_sims_metrics(scores, labels) == pytest.approx(
        {name: expected[mmsa_name] for name, mmsa_name in names.items()}, abs=1e-4
    )
