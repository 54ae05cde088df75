"""Base classes and layers for MSA models. Model files import them from this package."""

from hf_msa.common.masking import allow_one
from hf_msa.core.batch import Batch, Scored, Stream
from hf_msa.core.configuration import MSAConfig, setting
from hf_msa.core.layers import DotProductAttention, last_observed, masked_mean, masked_softmax, perceptron, take_rows
from hf_msa.core.model import MSAModel
from hf_msa.core.pooling import FirstToken, MeanSummary, lstm_and_mean_summaries
from hf_msa.core.recurrent import LSTM, BiLSTM, FinalState, Loop, LSTMSteps, observed_first

__all__ = [
    "LSTM",
    "Batch",
    "BiLSTM",
    "DotProductAttention",
    "FinalState",
    "FirstToken",
    "LSTMSteps",
    "Loop",
    "MSAConfig",
    "MSAModel",
    "MeanSummary",
    "Scored",
    "Stream",
    "allow_one",
    "last_observed",
    "lstm_and_mean_summaries",
    "masked_mean",
    "masked_softmax",
    "observed_first",
    "perceptron",
    "setting",
    "take_rows",
]
