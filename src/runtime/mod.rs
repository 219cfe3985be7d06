//! What running a program needs in either language: tensors, and the devices that run kernels.

pub mod allocator;
pub mod cuda;
mod cuda_driver;
mod cuda_graph;
pub mod device;
mod dynamic;
pub mod host;
pub mod mapping;
mod nvrtc;
pub mod opencl;
pub mod pool;
pub mod random;
pub mod raw;
pub mod resident;
pub mod tensor_file;
pub mod value;
pub mod view;
