//! Tests that use irc as its users do. They are one program, which links once.

mod assumptions;
mod bodies;
mod build;
mod capped;
mod checked;
mod cli;
mod cuda;
mod devices;
mod differential;
mod dumps;
mod edges;
mod executables;
mod fixes;
mod fmt;
mod generate;
mod layering;
mod levels;
#[cfg(feature = "llvm")]
mod libraries;
mod library;
mod limits;
#[cfg(feature = "llvm")]
mod llvm;
mod lowering;
mod lsp;
mod lsp_client;
mod lsp_edits;
mod nests;
mod networks;
mod opencl;
mod operations;
mod outputs;
mod own_kernels;
mod pass_options;
mod pipelines;
mod properties;
mod python;
mod random;
mod reduce;
mod relay;
mod relay_generated;
mod relay_reading;
mod relay_results;
mod relay_values;
mod report;
mod saved;
mod snapshots;
mod stages;
mod support;
mod tensor_cores;
#[cfg(feature = "llvm")]
mod tvm_ffi;
mod verdicts;
mod vm;
mod weights;
