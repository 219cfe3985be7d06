//! What the kernels that the rules make for a GPU cost in transactions and bank conflicts.

use super::{Choices, Invocation, Job, Language, Module, Purpose, Runner, laid_out};
use crate::base::Sources;
use crate::tir::analysis::traffic::Space;

/// How many accesses the kernels in `text` have in loops, and those that take over 1.1 times their ideal.
///
/// A store to shared memory may have conflicts: an operand that is stored across its sum is turned as it is staged.
fn wasteful(text: &str) -> (usize, Vec<String>) {
    let file = Sources::default().add("kernels.tir", text);
    let (module, problems) = Module::read(&file, Language::Tir, Purpose::Transform);
    assert_eq!(problems, []);
    let (mut count, mut found) = (0, Vec::new());
    for function in &module.tir.functions {
        for (span, cost) in laid_out::costs(&module.tir, function, None).into_iter().filter(|(_, cost)| cost.is_in_loop)
        {
            let (access, rest) = text[span.start as usize..].split_at((span.end - span.start) as usize);
            let allowed = if cost.space == Space::Global { 1.1 } else { 1.0 };
            count += 1;
            if cost.total.taken as f64 > allowed * cost.total.ideal as f64
                && !(cost.space == Space::Shared && rest.starts_with(" = "))
            {
                found.push(format!("{}: {access}: {}", function.name, cost.describe()));
            }
        }
    }
    (count, found)
}

#[test]
fn the_layers_of_a_network_read_whole_sectors_and_distinct_banks() {
    let conv = |sizes: &str, attrs: &str| {
        format!(
            "(%x: Tensor[{sizes}) {{ nn.relu(nn.conv2d(%x, %w, data_layout=\"NHWC\", kernel_layout=\"OHWI\", {attrs})) }}"
        )
    };
    let layers = [
        conv("(1, 14, 14, 256), T], %w: Tensor[(256, 3, 3, 256), T]", "padding=[1, 1]"),
        conv("(8, 28, 28, 128), T], %w: Tensor[(512, 1, 1, 128), T]", "strides=[2, 2]"),
        "(%x: Tensor[(512, 384), T], %w: Tensor[(1536, 384), T]) { nn.dense(%x, %w) }".to_owned(),
        "(%x: Tensor[(1, 4096), T], %w: Tensor[(1000, 4096), T]) { nn.dense(%x, %w) }".to_owned(),
        "(%x: Tensor[(2048, 1024), T]) { nn.softmax(%x) }".to_owned(),
        "(%x: Tensor[(512, 256), T]) { transpose(%x) }".to_owned(),
    ];
    for (layer, dtype) in layers.iter().flat_map(|layer| ["float32", "float16"].map(|dtype| (layer, dtype))) {
        let file = Sources::default()
            .add("layer.relay", format!("def @main{}", layer.replace(", T]", &format!(", {dtype}]"))));
        let (mut module, _) = Module::read(&file, Language::Relay, Purpose::Transform);
        let choices = Choices::at_level(2);
        let first = Invocation::parse_list("FuseOps,LowerTE(target='cuda -arch=sm_90')", &choices.settings).unwrap();
        Job { first, ..Job::new(file, choices) }
            .transform(&mut module, &mut Runner::new(&mut Vec::new()))
            .ok()
            .unwrap();
        let (count, found) = wasteful(&crate::tir::print::module(&module.tir));
        assert!(count >= 2 && found.is_empty(), "{layer} of {dtype}: {count} accesses, and {found:#?}");
    }
}
