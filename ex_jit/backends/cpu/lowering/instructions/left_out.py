"""Instructions that are refused, with the feature that each belongs to."""

from ex_jit.backends.cpu.lowering.table import leave_out

leave_out("textures and surfaces are", "tex", "tld4", "txq", "istypep", "suld", "sust", "sured", "suq")
leave_out(
    "the tensor memory accelerator (TMA) is",
    "cp.async.bulk",
    "cp.reduce.async.bulk",
    "tensormap",
    "prefetch.tensormap",
)
leave_out("warpgroup matrix instructions (wgmma) are", "wgmma", "setmaxnreg")
leave_out(
    "thread block clusters are",
    "barrier.cluster",
    "mapa",
    "getctarank",
    "st.async",
    "red.async",
    "clusterlaunchcontrol",
)
leave_out("sparse matrix instructions (mma.sp) are", "mma.sp", "mma.sp::ordered_metadata")
leave_out("multicast memory (multimem) is", "multimem")
leave_out("the tensor-core instructions of sm_100 (tcgen05) are", "tcgen05")
