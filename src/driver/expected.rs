//! Holds a run's results to those in a file.

use super::execute::Outputs;
use super::{Error, Result, Subject, Tolerance, compare_with_saved, results};
use crate::base::text::listed;
use crate::base::{Code, Diagnostic, Tensor};
use crate::runtime::tensor_file::Format;
use std::path::Path;

impl Subject {
    /// The differences, and the names of the results that were compared. One that the file does not have is not.
    pub fn against_saved(
        &self,
        (path, format): (&Path, Format),
        saved: impl IntoIterator<Item = (String, std::result::Result<Tensor, String>)>,
        outputs: &Outputs,
    ) -> Result<(Vec<Diagnostic>, Vec<String>)> {
        let found = results::tensors(outputs);
        let (mut errors, mut compared) = (Vec::new(), Vec::new());
        for (name, tensor) in saved {
            let own = if format == Format::Npy {
                found.first().filter(|_| found.len() == 1)
            } else {
                found.iter().find(|(own, _)| *own == name)
            };
            let Some((name, own)) = own else {
                let what = if format == Format::Npy { "a tensor with no name".to_owned() } else { format!("`{name}`") };
                let results = listed(found.iter().take(20).map(|(name, _)| name), "and");
                return Err(Error::usage(format!("`{}` has {what}, but the results are {results}", path.display())));
            };
            let how = compare_with_saved(name, &tensor?, own, Tolerance::of(&self.module));
            errors.extend(how.map(|how| Diagnostic::error(Code::Difference, self.span, how)));
            compared.push(name.clone());
        }
        if compared.is_empty() {
            return Err(Error::usage(format!("`{}` has no tensor to compare", path.display())));
        }
        Ok((errors, compared))
    }
}
