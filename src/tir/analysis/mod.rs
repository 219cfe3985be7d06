//! Questions about a program that several passes and checks ask.

pub mod accesses;
pub mod addresses;
pub mod all_reduce;
pub mod calls;
pub mod captures;
pub mod copies;
pub mod device;
pub mod evaluate;
pub mod independence;
pub mod memory;
pub mod overlap;
pub mod realized;
pub mod reduction;
pub mod regions;
pub mod signature;
pub mod size;
pub mod tensor_cores;
pub mod traffic;
pub mod unbound;
pub mod uniform;
pub mod verify;
pub mod writes;
