"""What to use in place of each name that cuDNN has removed."""

import re

# The first pattern that matches the whole name wins.
_ADVICE = {
    r"cudnnGetConvolution(\w+)Algorithm": r"use cudnnGetConvolution\1Algorithm_v7",
    r"CUDNN_CONVOLUTION_\w+(WORKSPACE|FASTEST|LIMIT)|cudnnConvolution\w+Preference_t": (
        "use the cudnnGetConvolution*Algorithm_v7 functions, which rank every algorithm"
    ),
    r"cudnn(Ops|Cnn|Adv)(Infer|Train)VersionCheck": r"use cudnn\1VersionCheck",
    r"cudnnRNNForward\w+": "use cudnnRNNForward",
    r"cudnnRNNBackward(Data|Weights)(Ex)?": r"use cudnnRNNBackward\1_v8",
    r"cudnnRNN([GS]et)Clip": r"use cudnnRNN\1Clip_v9",
    r"cudnnGetRNNLinLayer\w+": "use cudnnGetRNNWeightParams",
    r"cudnnGetRNNParamsSize": "use cudnnGetRNNWeightSpaceSize",
    r"cudnnGetRNN(Workspace|TrainingReserve)Size": "use cudnnGetRNNTempSpaceSizes",
    r"cudnn\w*PersistentRNNPlan(_t)?": "use cudnnBuildRNNDynamic",
    r"cudnn\w*RNN\w*Algorithm\w+": "choose the algorithm in cudnnSetRNNDescriptor_v8",
    r"cudnn([GS]et)RNN\w+": r"use cudnn\1RNNDescriptor_v8",
    r"cudnnRNNPaddingMode_t": "pass CUDNN_RNN_PADDED_IO_* to cudnnSetRNNDescriptor_v8",
    r"cudnnAttnQueryMap_t": "pass CUDNN_ATTN_QUERYMAP_* to cudnnSetAttnDescriptor",
    r"cudnn\w*Algorithm\w*": "keep the algorithm's enumerator, or an execution plan's JSON",
    r"CUDNN_SM_\w+": "use cudnnGetMaxDeviceVersion",
}


def replacement(name: str) -> str | None:
    """Advice such as "use cudnnRNNForward" for a removed name; None if nothing replaces it."""
    for pattern, advice in _ADVICE.items():
        if match := re.fullmatch(pattern, name):
            return match.expand(advice)
    return None
