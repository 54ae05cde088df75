"""Tests for LF-LSTM and MARN, which MMSA does not implement, against per-clip reference implementations."""

import torch
from factories import assert_matches_oracle, build_model
from torch import nn

from hf_msa.testing import make_varied_clips


def encode_tokens(model, clip):
    return model.text_encoder(clip["input_ids"][clip["attention_mask"].bool()][None])[0][0]


def test_lf_lstm_matches_reference(encoder):
    def compute_reference_score(model, clip):
        final_states = []
        for modality, pooler in model.encoders.items():
            if modality == "text":
                frames = encode_tokens(model, clip)
            else:
                frames = clip[f"{modality}_features"][clip[f"{modality}_mask"]]
            if len(frames):
                _, (hidden, _) = nn.LSTM.forward(pooler.lstm, frames.double())
                final_states.append(hidden[0])
            else:
                final_states.append(torch.zeros(pooler.lstm.hidden_size).double())
        return model.head(torch.cat(final_states))[0]

    model, processor = build_model("lf-lstm", encoder)
    assert_matches_oracle(model, processor.collate(make_varied_clips(aligned=False)), compute_reference_score)


def test_marn_matches_reference(encoder):
    def compute_reference_score(model, clip):
        tokens = encode_tokens(model, clip)
        block = model.block
        h = {modality: torch.zeros(lstm.size).double() for modality, lstm in model.lstms.items()}
        c = dict(h)
        z = torch.zeros(block.width).double()
        for word in range(int(clip["word_mask"].sum())):
            for modality, lstm in model.lstms.items():
                if modality == "text":
                    x = tokens[clip["piece_words"][: len(tokens)] == word].mean(0)
                else:
                    x = clip[f"{modality}_features"][word].double()
                i, f, g, o = (lstm.from_input(x) + lstm.from_state.weight @ torch.cat([h[modality], z])).chunk(4)
                c[modality] = f.sigmoid() * c[modality] + i.sigmoid() * g.tanh()
                h[modality] = o.sigmoid() * c[modality].tanh()
            hidden_states = torch.cat(list(h.values()))
            heads = [
                (logits.softmax(0) * hidden_states).split(block.sizes)
                for logits in block.attention(hidden_states).chunk(3)
            ]
            s = [
                reduction(torch.cat([head[index] for head in heads])).sigmoid()
                for index, reduction in enumerate(block.reductions)
            ]
            z = block.code(torch.cat(s))
        return model.head(torch.cat([z, hidden_states]))[0]

    model, processor = build_model("marn", encoder)
    assert_matches_oracle(model, processor.collate(make_varied_clips(aligned=True)[:5]), compute_reference_score)
