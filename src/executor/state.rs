//! The places that a run has opened, with their kernels and the tensors in their memory.

use super::Error;
use super::back_end::{self, BackEnd};
use crate::base::scalar::Scalar;
use crate::base::{Code, DType, Diagnostic, Span, Tensor};
use crate::driver::{Callable, Network, Place, Unit, Wanted};
use crate::interp::relay::{Site, Value};
use crate::relay::ty::Type;
use crate::runtime::device;
use crate::runtime::pool::{Lease, Resident};
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// A kernel for each list of types that a group has been called with.
type Versions = Vec<(Vec<Type>, Rc<Callable>)>;

#[derive(Default)]
pub struct State {
    pub places: Vec<(Place, Box<dyn BackEnd>)>,
    /// The position in `places` of the nodes that have been asked about.
    sites: FxHashMap<Site, usize>,
    /// By group and place.
    kernels: FxHashMap<(Site, usize), Versions>,
    /// Constants are sent once. Each is kept, so that no other takes its address.
    sent: FxHashMap<(usize, usize), (Tensor, Lease)>,
    /// How many tensors have gone from one place to another.
    pub copies: usize,
}

impl State {
    fn open(&mut self, place: &Place) -> Result<usize, Error> {
        if let Some(known) = self.places.iter().position(|(known, _)| known == place) {
            return Ok(known);
        }
        self.places.push((place.clone(), back_end::open(place)?));
        Ok(self.places.len() - 1)
    }

    pub fn place_of(&mut self, network: &Network, site: Site) -> Result<usize, Error> {
        if let Some(&known) = self.sites.get(&site) {
            return Ok(known);
        }
        let place = self.open(&network.place(site))?;
        self.sites.insert(site, place);
        Ok(place)
    }

    pub fn load(&mut self, mut unit: Unit) -> Result<(), Error> {
        let (place, calls) = (self.open(&unit.place)?, std::mem::take(&mut unit.calls));
        let first = self.places[place].1.load(unit)?;
        for (Wanted { group, args, .. }, callable) in calls {
            let callable = Callable { function: first + callable.function, ..callable };
            self.kernels.entry((group, place)).or_default().push((args, Rc::new(callable)));
        }
        Ok(())
    }

    pub fn kernel(&self, group: Site, place: usize, args: &[Type]) -> Option<Rc<Callable>> {
        self.kernels.get(&(group, place))?.iter().find(|(types, _)| types == args).map(|(_, kernel)| kernel.clone())
    }

    /// Its contents are undefined.
    fn allocate(&mut self, dtype: DType, shape: Vec<usize>, place: usize) -> Result<Resident, Error> {
        let size = Tensor::size_in_bytes(dtype, &shape).map_err(|_| device::Error::OutOfMemory)?;
        Ok(Resident { dtype, shape, place, lease: self.places[place].1.take(size)? })
    }

    pub fn upload(&mut self, tensor: &Tensor, place: usize) -> Result<Resident, Error> {
        let resident = self.allocate(tensor.dtype(), tensor.shape().to_vec(), place)?;
        if tensor.count() > 0 {
            self.places[place].1.memory().copy_in(resident.lease.buffer, tensor.bytes())?;
        }
        Ok(resident)
    }

    pub fn download(&mut self, resident: &Resident) -> Result<Tensor, Error> {
        let mut tensor =
            Tensor::zeros(resident.dtype, resident.shape.clone()).map_err(|_| device::Error::OutOfMemory)?;
        if tensor.count() > 0 {
            self.places[resident.place].1.memory().copy_out(resident.lease.buffer, tensor.elements_mut())?;
        }
        Ok(tensor)
    }

    /// The value with every tensor on the host.
    pub fn receive(&mut self, value: &Value) -> Result<Value, Error> {
        value.map_tensors(&mut |value| match value {
            Value::Resident(resident) => Ok(Value::Tensor(self.download(resident)?)),
            other => Ok(other.clone()),
        })
    }

    /// A tensor in the memory of `place`. One that is still on the host is a constant.
    pub fn at(&mut self, value: &Value, place: usize) -> Result<Rc<Resident>, Error> {
        match value {
            Value::Resident(resident) if resident.place == place => Ok(resident.clone()),
            Value::Resident(resident) => {
                self.copies += 1;
                let tensor = self.download(resident)?;
                self.upload(&tensor, place).map(Rc::new)
            }
            Value::Tensor(tensor) => {
                let key = (tensor.bytes().as_ptr() as usize, place);
                if !self.sent.contains_key(&key) {
                    let lease = self.upload(tensor, place)?.lease;
                    self.sent.insert(key, (tensor.clone(), lease));
                }
                let lease = self.sent[&key].1.clone();
                Ok(Rc::new(Resident { dtype: tensor.dtype(), shape: tensor.shape().to_vec(), place, lease }))
            }
            _ => Err(Diagnostic::error(Code::TypeMismatch, Span::NONE, "only a tensor can be on a device").into()),
        }
    }

    pub fn call(&mut self, kernel: &Callable, place: usize, args: &[Value]) -> Result<Value, Error> {
        let mut tensors = Vec::new();
        for arg in args.iter().cloned().chain(kernel.constants.iter().cloned().map(Value::Tensor)) {
            arg.map_tensors(&mut |tensor| {
                self.at(tensor, place).map(|resident| tensors.push(resident)).map(|()| tensor.clone())
            })?;
        }
        let result = self.result(&kernel.result, place, &mut tensors)?;
        let first_flag = tensors.len();
        for _ in &kernel.checks {
            self.result(&Type::scalar(DType::BOOL), place, &mut tensors)?;
        }
        self.places[place].1.call(kernel.function, &tensors.iter().map(|tensor| &**tensor).collect::<Vec<_>>())?;
        for (flag, error) in tensors[first_flag..].iter().zip(&kernel.checks) {
            if self.download(flag)?.get(0) != Scalar::Int(0) {
                return Err(error.clone().into());
            }
        }
        Ok(result)
    }

    /// A value of this type for a kernel to fill. Its tensors are added to `tensors`.
    fn result(&mut self, ty: &Type, place: usize, tensors: &mut Vec<Rc<Resident>>) -> Result<Value, Error> {
        let fields = match ty {
            Type::Tensor(ty) => {
                let resident = Rc::new(self.allocate(ty.dtype, ty.sizes().unwrap_or_default(), place)?);
                tensors.push(resident.clone());
                return Ok(Value::Resident(resident));
            }
            Type::Tuple(fields) => &fields[..],
            _ => &[],
        };
        fields.iter().map(|field| self.result(field, place, tensors)).collect::<Result<_, _>>().map(Value::tuple)
    }
}
