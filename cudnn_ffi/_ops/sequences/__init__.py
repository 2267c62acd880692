"""Operations on sequences: recurrent networks and the CTC loss."""

from cudnn_ffi._descriptors.ctc import CTCLossDescriptor
from cudnn_ffi._descriptors.rnn import RNNDataDescriptor, RNNDescriptor
from cudnn_ffi._descriptors.rnn_model import RNN
from cudnn_ffi._ops.sequences.ctc import ctc_loss, ctc_loss_backward
from cudnn_ffi._ops.sequences.recurrent import rnn, rnn_backward

__all__ = [
    "RNN",
    "CTCLossDescriptor",
    "RNNDataDescriptor",
    "RNNDescriptor",
    "ctc_loss",
    "ctc_loss_backward",
    "rnn",
    "rnn_backward",
]
