//! Launches as values, and a CUDA graph of them, which the driver starts with one call.

#![allow(unsafe_code)]

use super::cuda_driver::{Driver, Handle};
use super::device::{Grid, Result};
use std::ptr;

/// A stream that does not wait for the default one, and a capture that restricts no other thread's calls.
const NON_BLOCKING: u32 = 1;
const THREAD_LOCAL: i32 = 1;

pub struct Launch {
    pub function: Handle,
    pub grid: Grid,
    /// Each argument, in the first bytes of a word.
    pub words: Vec<u64>,
}

impl Launch {
    /// Gives the driver's status.
    ///
    /// # Safety
    /// The function must be loaded in the current context, and take these arguments. `stream` is null, or is live.
    pub unsafe fn start(&mut self, driver: &Driver, stream: Handle) -> i32 {
        let mut pointers: Vec<Handle> = self.words.iter_mut().map(|word| ptr::from_mut(word).cast()).collect();
        let [[a, b, c], [x, y, z]] = [self.grid.blocks, self.grid.threads].map(|sizes| sizes.map(|size| size as u32));
        let (shared, params) = (self.grid.shared.unwrap_or(0) as u32, pointers.as_mut_ptr());
        // SAFETY: each parameter has a pointer to eight bytes, which none is larger than, and the driver copies them
        // before it returns. A bad access by the kernel stays on the device, and comes back as an error.
        unsafe { driver.cuLaunchKernel(self.function, a, b, c, x, y, z, shared, stream, params, ptr::null_mut()) }
    }
}

/// Its context must be current when it is launched or dropped.
pub struct Graph {
    driver: &'static Driver,
    executable: Handle,
}

impl Graph {
    /// Captures launches that have been made once in the current context, and runs none of them. It gives nothing if the
    /// driver cannot, as one before CUDA 11.4 cannot.
    pub fn of(driver: &'static Driver, launches: &mut [Launch]) -> Option<Graph> {
        let [mut stream, mut graph, mut executable] = [ptr::null_mut(); 3];
        // SAFETY: each call writes at most one handle, and is given only those that an earlier one has made.
        unsafe {
            (driver.cuStreamCreate(&mut stream, NON_BLOCKING) == 0).then_some(())?;
            let is_capturing = driver.cuStreamBeginCapture_v2(stream, THREAD_LOCAL) == 0;
            let is_whole = is_capturing && launches.iter_mut().all(|launch| launch.start(driver, stream) == 0);
            let has_graph = is_capturing && driver.cuStreamEndCapture(stream, &mut graph) == 0;
            let is_ready = is_whole && has_graph && driver.cuGraphInstantiateWithFlags(&mut executable, graph, 0) == 0;
            if has_graph {
                driver.cuGraphDestroy(graph);
            }
            driver.cuStreamDestroy_v2(stream);
            is_ready.then(|| Graph { driver, executable })
        }
    }

    /// Starts it on the default stream.
    pub fn launch(&self) -> Result<()> {
        // SAFETY: the graph is live. A buffer that has been freed is a bad access, which stays on the device.
        self.driver.check(unsafe { self.driver.cuGraphLaunch(self.executable, ptr::null_mut()) })
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: it is live, and the driver frees it only once any launch of it has ended.
        unsafe { self.driver.cuGraphExecDestroy(self.executable) };
    }
}
