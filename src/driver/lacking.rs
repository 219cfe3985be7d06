//! The passes and configuration keys of TVM's that irc refuses, so that none of them is taken for a typo.

/// Each reason, with the passes that it is true of.
const PASSES: &[(&str, &str)] = &[
    (
        "it only makes code faster, and irc's pipeline does without it",
        "InjectDoubleBuffer InjectPermutedLayout InjectRollingBuffer InjectPTXLDG32 InjectPrefetch LowerAutoCopy \
         ManifestSharedMemoryLocalStage HoistExpression RenormalizeSplitPattern ReduceBranchingThroughOvercompute \
         UseAssumeToReduceBranches PointerValueTypeRewrite RemoveStoreUndef LiftAttrScope CombineContextCall",
    ),
    (
        "irc's back ends do that work themselves",
        "LowerIntrin LowerTVMBuiltin LowerDeviceStorageAccessInfo FP8ComputeLegalize FP8StorageLegalize \
         TransformMmaBufferLayout",
    ),
    ("irc's reader does that work", "CanonicalizeLoop AnnotateIrregularLoop"),
    ("InsertChecks checks bounds", "InstrumentBoundCheckers"),
    ("it can change an index; NarrowDataType narrows those that certainly fit", "ForceNarrowIndexToInt32"),
    ("`irc run --profile` times each kernel", "InstrumentProfileIntrinsics"),
    ("it is for the tile layer", "LowerTIRx LowerTIRxOpaque TilePrimitiveDispatch"),
    ("it is for Hexagon", "LowerAsyncDMA LowerVtcmAlloc VerifyVTCMLimit"),
];

/// The same for keys, which are written here without `tir.`.
const KEYS: &[(&str, &str)] = &[
    ("write `--disable-pass VectorizeLoop`", "disable_vectorize"),
    ("write `--disable-pass StorageRewrite`", "disable_storage_rewrite"),
    ("write `--disable-pass CommonSubexprElimTIR`", "disable_cse_tir"),
    ("write `--require-pass SkipAssert`", "disable_assert"),
    ("set `tir.CommonSubexprElimTIR.identify_equiv_terms`", "enable_equiv_terms_in_cse_tir"),
    (
        "copies are asynchronous wherever a schedule asks; `--disable-pass InjectPTXAsyncCopy` stops that",
        "use_async_copy",
    ),
    ("native code checks bounds unless `--unchecked` is given", "instrument_bound_checkers"),
    ("write the attribute in the function", "noalias is_entry_func"),
    ("it would change results", "enable_fast_math"),
    ("irc removes no store because of what a buffer holds", "RemoveNoOp.use_dataflow_analysis"),
    (
        "it is for debugging or profiling TVM itself",
        "RemoveNoOp.max_simplification_steps RemoveNoOp.ignore_profiler_call debug_keep_trivial_loop enable_debug \
         instrument_lwp instr_siblings lwp_disable_func_prof lwp_max_depth lwp_min_height reset_start_id",
    ),
    ("irc runs no Python", "add_lower_pass"),
    (
        "it belongs to a pass that irc lacks",
        "HoistExpression.hoisted_conditionals HoistExpression.hoisted_let_bindings InjectDoubleBuffer.split_loop \
         ReduceBranchingThroughOvercompute.use_dataflow_analysis s_tir.ldg32 ptx_ldg32 vtcm_capacity",
    ),
];

fn refusal(table: &[(&str, &str)], what: &str, name: &str) -> Option<String> {
    let (reason, _) = table.iter().find(|(_, names)| names.split(' ').any(|own| own == name))?;
    Some(format!("TVM's {what} `{name}` is not supported: {reason}"))
}

pub fn pass(name: &str) -> Option<String> {
    refusal(PASSES, "pass", name)
}

pub fn key(key: &str) -> Option<String> {
    refusal(KEYS, "option", key.strip_prefix("tir.")?)
}
