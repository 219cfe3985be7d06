//! Software pipelines, with every choice of stages and orders that a seed gives.

use crate::cuda::{assert_agrees, on_a_gpu, simulated};
use crate::lowering::{on, seeds};
use crate::operations::Environment;
use crate::random::Random;
use crate::support::assert_has;

/// Two copies to shared memory, a step through registers, and a sum that reads what other threads copied.
fn kernel(steps: &str, annotations: &str) -> String {
    format!(
        r#"@T.prim_func
def main(A: T.Buffer((9, 32), "int32"), B: T.Buffer((9, 32), "int32"), C: T.Buffer((32,), "int32"), n: T.int32):
    for t in T.thread_binding(32, thread="threadIdx.x"):
        for k in T.serial({steps}, annotations={{{annotations}}}):
            with T.block():
                SA = T.alloc_buffer((32,), "int32", scope="shared")
                SB = T.alloc_buffer((32,), "int32", scope="shared")
                own = T.alloc_buffer((1,), "int32", scope="local")
                SA[t] = A[k, t]
                SB[t] = B[k, t]
                own[0] = SA[31 - t] + k
                C[t] = C[t] * 3 + own[0] * SB[(t + 5) % 32]
"#
    )
}

fn annotations(stages: [usize; 4], order: [usize; 4], asynchronous: &[usize]) -> String {
    let keys = [("stage", &stages[..]), ("order", &order), ("async_stages", asynchronous)];
    keys.map(|(key, values)| format!("\"software_pipeline_{key}\": {values:?}")).join(", ")
}

/// A kernel, and whether its schedule keeps each write ahead of its reads.
fn seeded(seed: u64) -> (String, bool) {
    let mut random = Random(seed);
    let stages = [0, 0, 1, 2].map(|least| least + random.below(3 - least / 2));
    let mut order = [0, 1, 2, 3];
    (1..4).for_each(|at| order.swap(at, random.below(at + 1)));
    let asynchronous = random.pick(&[&[][..], &stages[..1], &stages[..2]]);
    let steps = random.pick(&["9", "1", "2", "3", "2, 7", "n % 10"]);
    let is_valid = [(0, 2), (1, 3), (2, 3)].iter().all(|&(a, b)| (stages[a], order[a]) < (stages[b], order[b]));
    (kernel(steps, &annotations(stages, order, asynchronous)), is_valid)
}

#[test]
fn a_seeded_pipeline_keeps_its_values_and_has_no_race_or_else_is_refused() {
    for (source, is_valid) in seeds().map(seeded) {
        let lowered = on(&source, &["lower", "-", "--target=cuda", "--validate"]);
        if !is_valid {
            assert_has(&lowered.err, "error[bad-argument]: this pipeline would read");
            continue;
        }
        assert!(lowered.status == 0 && lowered.err.is_empty(), "{source}\n{}", lowered.err);
        assert!(!lowered.out.contains("software_pipeline"), "{}", lowered.out);
        let is_asynchronous = !source.contains("async_stages\": []");
        assert_eq!(lowered.out.contains("ptx_cp_async"), is_asynchronous, "{source}\n{}", lowered.out);
    }
}

fn pipelines_agree(environment: Environment) {
    let valid = seeds().map(seeded).filter(|(_, is_valid)| *is_valid);
    valid.step_by(5).for_each(|(source, _)| assert_agrees(&source, "cuda", environment, &[]));
}

#[test]
fn simulated_pipelines_agree_with_the_interpreter() {
    simulated(pipelines_agree);
}

#[test]
fn on_a_real_gpu_pipelines_agree_with_the_interpreter() {
    on_a_gpu(pipelines_agree);
}

#[test]
fn copies_run_ahead_of_the_sum_by_their_stages() {
    let source = kernel("9", &annotations([0, 0, 2, 2], [0, 1, 2, 3], &[0]));
    let cuda = on(&source, &["build", "-", "--emit=cuda"]).out;
    ["[96]", "cp.async.ca.shared.global", "cp.async.commit_group", "cp.async.wait_group"]
        .iter()
        .for_each(|part| assert_has(&cuda, part));
    let text = on(&source, &["run-pass", "-", "--pass=InjectSoftwarePipeline"]).out;
    ["SA[(k + 2) % 3, t] = A[k + 2, t]", "\"async_wait_inflight_count\", 2)"]
        .iter()
        .for_each(|part| assert_has(&text, part));
}

#[test]
fn annotations_that_do_not_fit_the_loop_are_errors() {
    for (annotations, message) in [
        ("\"software_pipeline_stage\": [0, 0, 1, 1]", "has no `software_pipeline_order`"),
        ("\"software_pipeline_stage\": [0, 1], \"software_pipeline_order\": [0, 1]", "this loop has 4 statements"),
        (&annotations([0, 0, 1, 1], [0, 1, 1, 3], &[]), "puts no statement in place 2"),
        (&annotations([0, 0, 1, 1], [0, 1, 2, 3], &[2]), "no statement is in that stage"),
        (&annotations([0, 0, 1, 1 << 30], [0, 1, 2, 3], &[]), "stages up to 63"),
    ] {
        let ran = on(&kernel("9", annotations), &["lower", "-", "--target=cuda"]);
        assert_eq!(ran.status, 1);
        assert_has(&ran.err, message);
    }
}
