"""Questions about the target that a kernel is compiled for."""

from rutile.language._builtin import unsupported

__all__ = ["cuda_capability_geq", "current_target", "is_cuda", "is_hip", "is_hip_cdna3", "is_hip_cdna4"]

cuda_capability_geq = unsupported("tl.target_info.cuda_capability_geq")
current_target = unsupported("tl.target_info.current_target")
is_cuda = unsupported("tl.target_info.is_cuda")
is_hip = unsupported("tl.target_info.is_hip")
is_hip_cdna3 = unsupported("tl.target_info.is_hip_cdna3")
is_hip_cdna4 = unsupported("tl.target_info.is_hip_cdna4")
