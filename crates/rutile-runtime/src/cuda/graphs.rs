//! Records the work that is queued on a stream as a CUDA graph, and queues it again.

use std::ptr;

use cudarc::driver::sys::{self, CUstreamCaptureMode, CUstreamCaptureStatus};

use super::context::Context;
use super::gpu::Gpu;
use crate::{Result, Stream};

/// One GPU's means of recording.
#[derive(Clone, Copy)]
pub struct Graphs(Context);

/// A graph that is ready to launch. It holds addresses, and keeps no memory alive.
pub struct Recording {
    context: Context,
    graph: sys::CUgraphExec,
}

// SAFETY: any thread may use a graph, and `replay` takes it exclusively.
unsafe impl Send for Recording {}

fn handle(stream: Stream) -> sys::CUstream {
    stream.0 as sys::CUstream
}

impl Graphs {
    pub(crate) fn of(gpu: &Gpu) -> Graphs {
        Graphs(gpu.context)
    }

    /// A stream that no other waits for, so that other threads may go on while it records. It is never destroyed,
    /// since libraries keep their workspaces under its handle.
    pub fn new_stream(self) -> Result<Stream> {
        let (mut stream, flags) = (ptr::null_mut(), sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
        // SAFETY: the driver only writes the handle.
        self.0.with(|| Ok(unsafe { sys::cuStreamCreate(&mut stream, flags) }.result()?))?;
        Ok(Stream(stream as usize))
    }

    /// Whether what is queued on the stream runs, rather than joins another's graph.
    pub(crate) fn is_live(self, stream: Stream) -> bool {
        let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE;
        // SAFETY: the stream is the framework's, and the driver only writes the status.
        let asked = self.0.with(|| Ok(unsafe { sys::cuStreamIsCapturing(handle(stream), &mut status) }.result()?));
        asked.is_ok() && status == CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE
    }

    /// None of what `queue` puts on the stream runs, whether or not this succeeds.
    pub(crate) fn record(self, stream: Stream, queue: impl FnOnce() -> Result<()>) -> Result<Recording> {
        let (mut recorded, mut graph) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the capture ends on the thread that began it, and its graph is destroyed once, after its last use.
        self.0.with(|| unsafe {
            let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
            sys::cuStreamBeginCapture_v2(handle(stream), mode).result()?;
            let queued = queue();
            let ended = sys::cuStreamEndCapture(handle(stream), &mut recorded).result();
            let made = queued.and_then(|()| {
                ended?;
                Ok(sys::cuGraphInstantiateWithFlags(&mut graph, recorded, 0).result()?)
            });
            if ended.is_ok() {
                sys::cuGraphDestroy(recorded).result()?;
            }
            made
        })?;
        Ok(Recording { context: self.0, graph })
    }

    /// # Safety
    /// Both runs of bytes must be the GPU's, apart, and live until the copy ends.
    pub(crate) unsafe fn copy(self, to: u64, from: u64, bytes: u64, stream: Stream) -> Result<()> {
        // SAFETY: the caller vouches for the memory.
        self.0.with(|| Ok(unsafe { sys::cuMemcpyDtoDAsync_v2(to, from, bytes as usize, handle(stream)) }.result()?))
    }
}

impl Recording {
    /// # Safety
    /// All the memory that the recorded work touches must be live, and fit for it, until it ends.
    pub unsafe fn replay(&mut self, stream: Stream) -> Result<()> {
        // SAFETY: the caller vouches for the memory.
        self.context.with(|| Ok(unsafe { sys::cuGraphLaunch(self.graph, handle(stream)) }.result()?))
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        // SAFETY: the handle is not used again, and the driver lets a launch that is in flight finish.
        let _ = self.context.with(|| Ok(unsafe { sys::cuGraphExecDestroy(self.graph) }.result()?));
    }
}
