//! The builtins that stay in the IR as calls.

use crate::base::DType;

/// How the type of a call is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Returns {
    /// The arguments are numbers, converted to one type, which is also the result's.
    Number,
    /// The arguments are integers, converted to one type, which is also the result's.
    Integer,
    /// The arguments are integers, and the result is `int32` with the lanes of the first.
    Count,
    /// `bool`, with the lanes of the first argument.
    Mask,
    /// A condition, then two values that are converted to one type.
    Branches,
    /// The type of this argument.
    Like(usize),
    Fixed(DType),
    /// The result's type is written before the arguments, and is not an argument in the IR.
    Given,
    /// The result's type is written after the arguments, and is not an argument in the IR.
    GivenLast,
}

/// What a call may do besides giving its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    Pure,
    /// It changes nothing, but its value depends on when it is made.
    Reads,
    Opaque,
}

macro_rules! intrinsics {
    ($($variant:ident $name:literal [$($param:literal),*] -> $returns:expr, $effect:ident, $doc:literal;)*) => {
        super::table! {
            /// An operation that is called like a function.
            Intrinsic { $($variant $name [$($param),*] $doc;)* }
        }

        impl Intrinsic {
            pub fn returns(self) -> Returns {
                use Returns::*;
                match self { $(Intrinsic::$variant => $returns),* }
            }

            pub fn effect(self) -> Effect {
                match self { $(Intrinsic::$variant => Effect::$effect),* }
            }
        }
    };
}

/// The intrinsics that the newer dialect keeps in a family, as in `T.cuda.mma_fill`. Each is printed by its first path.
const IN_FAMILIES: &[(&str, &str, Intrinsic)] = &[
    ("ptx_legacy", "mma", Intrinsic::PtxMma),
    ("ptx_legacy", "ldmatrix", Intrinsic::PtxLdmatrix),
    ("cuda", "mma_fill_legacy", Intrinsic::MmaFill),
    ("cuda", "mma_fill", Intrinsic::MmaFill),
    ("cuda", "mma_store_legacy", Intrinsic::MmaStore),
    ("cuda", "mma_store", Intrinsic::MmaStore),
    ("s_tir", "cp_async_raw", Intrinsic::PtxCpAsync),
];

/// `name`, if irc has some intrinsic of the family with that name.
pub fn family_named(name: &str) -> Option<&'static str> {
    IN_FAMILIES.iter().map(|(family, ..)| *family).find(|family| *family == name)
}

impl Intrinsic {
    pub fn in_family(family: &str, name: &str) -> Option<Intrinsic> {
        IN_FAMILIES.iter().find(|row| (row.0, row.1) == (family, name)).map(|row| row.2)
    }

    /// Its family in the newer dialect and its name there, if it has one.
    pub fn family_path(self) -> Option<[&'static str; 2]> {
        IN_FAMILIES.iter().find(|row| row.2 == self).map(|row| [row.0, row.1])
    }

    /// The type of a call whose arguments have these types, unless the call itself must say.
    pub fn result_type(self, args: &[DType]) -> Option<DType> {
        Some(match self.returns() {
            Returns::Number | Returns::Integer => *args.first()?,
            Returns::Count => DType::INT32.with_lanes(args.first()?.lanes),
            Returns::Mask => DType::BOOL.with_lanes(args.first()?.lanes),
            Returns::Branches => *args.get(1)?,
            Returns::Like(index) => *args.get(index)?,
            Returns::Fixed(dtype) => dtype,
            Returns::Given | Returns::GivenLast => return None,
        })
    }

    pub fn uses_tensor_cores(self) -> bool {
        use Intrinsic::*;
        self.tile_argument().is_some()
            || matches!(self, FillFragment | MmaSync | BmmaSync | MmaFill | PtxMma | PtxMmaSp)
    }

    /// For a load or a store of the tensor cores, which argument points to memory, and whether that is written.
    pub fn tile_argument(self) -> Option<(usize, bool)> {
        match self {
            Intrinsic::LoadMatrixSync | Intrinsic::PtxLdmatrix => Some((5, false)),
            Intrinsic::StoreMatrixSync => Some((5, true)),
            Intrinsic::MmaStore => Some((2, true)),
            _ => None,
        }
    }
}

intrinsics! {
    Exp "exp" ["x"] -> Number, Pure, "e to the power `x`.";
    Exp2 "exp2" ["x"] -> Number, Pure, "2 to the power `x`.";
    Exp10 "exp10" ["x"] -> Number, Pure, "10 to the power `x`.";
    Erf "erf" ["x"] -> Number, Pure, "The error function.";
    Log "log" ["x"] -> Number, Pure, "The natural logarithm.";
    Log2 "log2" ["x"] -> Number, Pure, "The logarithm to base 2.";
    Log10 "log10" ["x"] -> Number, Pure, "The logarithm to base 10.";
    Log1p "log1p" ["x"] -> Number, Pure, "The natural logarithm of `1 + x`.";
    Sqrt "sqrt" ["x"] -> Number, Pure, "The square root.";
    Rsqrt "rsqrt" ["x"] -> Number, Pure, "One over the square root.";
    Sigmoid "sigmoid" ["x"] -> Number, Pure, "`1 / (1 + exp(-x))`.";
    Sin "sin" ["x"] -> Number, Pure, "The sine.";
    Cos "cos" ["x"] -> Number, Pure, "The cosine.";
    Tan "tan" ["x"] -> Number, Pure, "The tangent.";
    Asin "asin" ["x"] -> Number, Pure, "The inverse sine.";
    Acos "acos" ["x"] -> Number, Pure, "The inverse cosine.";
    Atan "atan" ["x"] -> Number, Pure, "The inverse tangent.";
    Sinh "sinh" ["x"] -> Number, Pure, "The hyperbolic sine.";
    Cosh "cosh" ["x"] -> Number, Pure, "The hyperbolic cosine.";
    Tanh "tanh" ["x"] -> Number, Pure, "The hyperbolic tangent.";
    Asinh "asinh" ["x"] -> Number, Pure, "The inverse hyperbolic sine.";
    Acosh "acosh" ["x"] -> Number, Pure, "The inverse hyperbolic cosine.";
    Atanh "atanh" ["x"] -> Number, Pure, "The inverse hyperbolic tangent.";
    Fabs "fabs" ["x"] -> Number, Pure, "The absolute value of a float.";
    Floor "floor" ["x"] -> Number, Pure, "Rounds down.";
    Ceil "ceil" ["x"] -> Number, Pure, "Rounds up.";
    Trunc "trunc" ["x"] -> Number, Pure, "Rounds towards zero.";
    Round "round" ["x"] -> Number, Pure, "Rounds to the nearest whole number, with ties going to even.";
    Nearbyint "nearbyint" ["x"] -> Number, Pure, "The same as `T.round`.";
    Pow "pow" ["x", "y"] -> Number, Pure, "`x` to the power `y`.";
    Fmod "fmod" ["x", "y"] -> Number, Pure, "The float remainder with the sign of `x`.";
    Atan2 "atan2" ["x1", "x2"] -> Number, Pure, "The angle of the point `(x2, x1)`.";
    Hypot "hypot" ["x1", "x2"] -> Number, Pure, "`sqrt(x1 * x1 + x2 * x2)`.";
    Copysign "copysign" ["x1", "x2"] -> Number, Pure, "The size of `x1` with the sign of `x2`.";
    Nextafter "nextafter" ["x1", "x2"] -> Number, Pure, "The next float after `x1` towards `x2`.";
    Ldexp "ldexp" ["x1", "x2"] -> Like(0), Pure, "`x1` times 2 to the power `x2`.";
    Fma "fma" ["x", "y", "z"] -> Number, Pure, "`x * y + z`, rounded once.";
    Isnan "isnan" ["x"] -> Mask, Pure, "Whether `x` is NaN.";

    BitwiseAnd "bitwise_and" ["x", "y"] -> Integer, Pure, "`x & y`.";
    BitwiseOr "bitwise_or" ["x", "y"] -> Integer, Pure, "`x | y`.";
    BitwiseXor "bitwise_xor" ["x", "y"] -> Integer, Pure, "`x ^ y`.";
    BitwiseNot "bitwise_not" ["x"] -> Integer, Pure, "`~x`.";
    ShiftLeft "shift_left" ["x", "y"] -> Integer, Pure, "`x << y`.";
    ShiftRight "shift_right" ["x", "y"] -> Integer, Pure, "`x >> y`, which keeps the sign of a signed `x`.";
    Popcount "popcount" ["x"] -> Integer, Pure, "The number of bits that are set.";
    Clz "clz" ["x"] -> Count, Pure, "The number of leading zero bits.";
    QMultiplyShift "q_multiply_shift" ["x", "y", "q", "s"] -> Count, Pure, "The fixed-point product `x * y * 2**(s - q)`, rounded.";
    QMultiplyShiftPerAxis "q_multiply_shift_per_axis" ["x", "y", "ls", "rs", "q", "is_lshift_required", "is_rshift_required"] -> Count, Pure, "A fixed-point product with separate left and right shifts.";
    Dp4a "dp4a" ["vec1", "vec2", "acc?"] -> Fixed(DType::INT32), Pure, "The dot product of two vectors of four bytes, plus `acc`.";

    IfThenElse "if_then_else" ["cond", "t", "f"] -> Branches, Pure, "One of two values. Only the chosen one is computed.";
    Likely "likely" ["cond"] -> Like(0), Pure, "`cond`, with a hint that it usually holds.";
    Checked "checked" ["cond", "code", "message"] -> Fixed(DType::BOOL), Reads, "irc's own, from InsertChecks: `cond`, and an error with this code and message if it does not hold.";
    Assume "assume" ["cond"] -> Fixed(DType::BOOL), Opaque, "Promises the compiler that `cond` holds.";
    BreakLoop "break_loop" [] -> Fixed(DType::VOID), Opaque, "In the newer dialect, the same as `break`.";
    ContinueLoop "continue_loop" [] -> Fixed(DType::VOID), Opaque, "In the newer dialect, the same as `continue`.";
    Undef "undef" [] -> Fixed(DType::INT32), Reads, "A value that nothing may depend on.";
    Reinterpret "reinterpret" ["dtype", "value"] -> Given, Pure, "The same bits as another type.";
    AddressOf "address_of" ["buffer_load"] -> Fixed(DType::HANDLE), Pure, "A pointer to an element. It does not read the element.";
    Isnullptr "isnullptr" ["x"] -> Fixed(DType::BOOL), Pure, "Whether a handle is null.";
    TypeAnnotation "type_annotation" ["dtype"] -> Given, Pure, "Stands for a type, as an argument of another intrinsic.";
    AccessPtr "tvm_access_ptr" ["ptype", "data", "offset", "extent", "rw_mask"] -> Fixed(DType::HANDLE), Pure, "A pointer into `data`, with how much is read (mask 1) or written (mask 2).";
    Tuple "tvm_tuple" ["*values"] -> Fixed(DType::HANDLE), Pure, "Groups values for an attribute.";
    Vscale "vscale" [] -> Fixed(DType::INT32), Pure, "The factor by which this machine multiplies scalable vectors.";
    GetActiveLaneMask "get_active_lane_mask" ["dtype", "base", "limit"] -> Given, Pure, "A vector that says, for each lane, whether `base + lane < limit`.";
    Vectorlow "vectorlow" ["dtype", "vec"] -> Given, Pure, "The first half of a vector.";
    Vectorhigh "vectorhigh" ["dtype", "vec"] -> Given, Pure, "The second half of a vector.";
    Vectorcombine "vectorcombine" ["dtype", "vec1", "vec2"] -> Given, Pure, "Two vectors joined.";

    CallExtern "call_extern" ["dtype", "func_name", "*args"] -> Given, Opaque, "Calls a C function.";
    CallPureExtern "call_pure_extern" ["dtype", "func_name", "*args"] -> Given, Pure, "Calls a C function that has no effects.";
    CallLlvmIntrin "call_llvm_intrin" ["dtype", "name", "*args"] -> Given, Opaque, "Calls an LLVM intrinsic.";
    CallLlvmPureIntrin "call_llvm_pure_intrin" ["dtype", "name", "*args"] -> Given, Pure, "Calls an LLVM intrinsic that has no effects.";
    CallPacked "call_packed" ["func_name", "*args"] -> Fixed(DType::INT32), Opaque, "Calls a function of TVM's runtime, or launches a kernel.";
    CallCpacked "call_cpacked" ["func_name", "*args"] -> Fixed(DType::INT32), Opaque, "Calls a packed function by its C symbol.";
    CallPackedLowered "call_packed_lowered" ["func_name", "*args"] -> Fixed(DType::INT32), Opaque, "`T.call_packed` with its arguments already on the stack.";
    CallCpackedLowered "call_cpacked_lowered" ["func_name", "*args"] -> Fixed(DType::INT32), Opaque, "`T.call_cpacked` with its arguments already on the stack.";
    StructGet "tvm_struct_get" ["arr", "index", "field", "dtype"] -> GivenLast, Reads, "Reads a field of one of TVM's runtime structures.";
    StructSet "tvm_struct_set" ["arr", "index", "field", "value"] -> Fixed(DType::INT32), Opaque, "Writes a field of one of TVM's runtime structures.";
    StackAlloca "tvm_stack_alloca" ["dtype_str", "num"] -> Fixed(DType::HANDLE), Opaque, "Reserves stack space for the arguments of a packed call.";
    StackMakeShape "tvm_stack_make_shape" ["*args"] -> Fixed(DType::HANDLE), Opaque, "Builds a shape on the stack.";
    StackMakeArray "tvm_stack_make_array" ["data", "shape", "strides", "ndim", "arr_dtype", "elem_offset"] -> Fixed(DType::HANDLE), Opaque, "Builds a tensor header on the stack.";
    CheckReturn "tvm_check_return" ["expected", "return_unexpected", "nested_call"] -> Fixed(DType::INT32), Opaque, "Returns early if a call does not give the expected status.";
    ThrowLastError "tvm_throw_last_error" [] -> Fixed(DType::HANDLE), Opaque, "Raises the runtime's last error.";
    AllocWorkspace "TVMBackendAllocWorkspace" ["device_type", "device_id", "nbytes", "dtype_code_hint", "dtype_bits_hint"] -> Fixed(DType::HANDLE), Opaque, "Takes temporary memory from TVM's runtime.";
    FreeWorkspace "TVMBackendFreeWorkspace" ["device_type", "device_id", "ptr"] -> Fixed(DType::INT32), Opaque, "Gives that memory back.";
    AddByteOffset "handle_add_byte_offset" ["handle", "offset"] -> Fixed(DType::HANDLE), Pure, "A pointer that is `offset` bytes further on.";
    LookupParam "lookup_param" ["param_name"] -> Fixed(DType::HANDLE), Reads, "A pointer to a linked parameter.";
    AnylistGetitem "anylist_getitem" ["list_handle", "index"] -> Fixed(DType::HANDLE), Reads, "Reads an item of a list of TVM's runtime.";
    AnylistResetitem "anylist_resetitem" ["list_handle", "index"] -> Fixed(DType::INT32), Opaque, "Clears an item of a list of TVM's runtime.";
    AnylistSetitemCallPacked "anylist_setitem_call_packed" ["list_handle", "index", "func_name", "*args"] -> Fixed(DType::INT32), Opaque, "Stores the result of a packed call in a list.";
    AnylistSetitemCallCpacked "anylist_setitem_call_cpacked" ["list_handle", "index", "func_name", "*args"] -> Fixed(DType::INT32), Opaque, "Stores the result of a packed C call in a list.";
    StartProfile "start_profile_intrinsic" ["id"] -> Fixed(DType::HANDLE), Opaque, "Starts a timer.";
    EndProfile "end_profile_intrinsic" ["id"] -> Fixed(DType::HANDLE), Opaque, "Stops a timer.";

    StorageSync "tvm_storage_sync" ["storage_scope", "*args"] -> Fixed(DType::INT32), Opaque, "A barrier: waits for the other threads that share this storage scope.";
    ThreadAllreduce "tvm_thread_allreduce" ["*args"] -> Fixed(DType::HANDLE), Opaque, "Combines values across threads: a count, the values, a condition, the results, then the threads.";
    ThreadInvariant "tvm_thread_invariant" ["cond"] -> Like(0), Pure, "`cond`, with a promise that all threads of a block agree on it.";
    WarpActivemask "tvm_warp_activemask" [] -> Fixed(DType::UINT32), Opaque, "The threads of the warp that are running.";
    WarpShuffle "tvm_warp_shuffle" ["mask", "value", "warp_id", "width", "warp_size"] -> Like(1), Opaque, "`value` as another thread of the warp has it.";
    WarpShuffleUp "tvm_warp_shuffle_up" ["mask", "value", "offset", "width", "warp_size"] -> Like(1), Opaque, "`value` as the thread `offset` lanes before has it.";
    WarpShuffleDown "tvm_warp_shuffle_down" ["mask", "value", "offset", "width", "warp_size"] -> Like(1), Opaque, "`value` as the thread `offset` lanes after has it.";

    FillFragment "tvm_fill_fragment" ["fragment", "m", "n", "k", "index", "value"] -> Fixed(DType::HANDLE), Opaque, "Fills a tensor-core fragment.";
    LoadMatrixSync "tvm_load_matrix_sync" ["fragment", "m", "n", "k", "index", "buffer_ptr", "stride", "layout"] -> Fixed(DType::HANDLE), Opaque, "Loads a tensor-core fragment.";
    StoreMatrixSync "tvm_store_matrix_sync" ["fragment", "m", "n", "k", "index", "buffer_ptr", "stride", "layout"] -> Fixed(DType::HANDLE), Opaque, "Stores a tensor-core fragment.";
    MmaSync "tvm_mma_sync" ["fragment_d", "index_d", "fragment_a", "index_a", "fragment_b", "index_b", "fragment_c", "index_c"] -> Fixed(DType::HANDLE), Opaque, "`d = a * b + c` on tensor-core fragments.";
    BmmaSync "tvm_bmma_sync" ["fragment_d", "index_d", "fragment_a", "index_a", "fragment_b", "index_b", "fragment_c", "index_c"] -> Fixed(DType::HANDLE), Opaque, "`d = a * b + c` on one-bit fragments.";
    MmaFill "mma_fill" ["dtype", "local_size", "local_ptr", "offset"] -> Given, Opaque, "Zeroes a warp's accumulator.";
    MmaStore "mma_store" ["dtype", "m", "n", "dst_ptr", "src_ptr", "src_offset", "dst_stride"] -> Given, Opaque, "Stores a warp's accumulator.";
    PtxMma "ptx_mma" ["dtype", "shape", "A_layout", "B_layout", "A_dtype", "B_dtype", "C_dtype", "multiplicand_a", "a_index", "multiplicand_b", "b_index", "accumulator", "c_index", "saturate", "operator?"] -> Given, Opaque, "PTX's `mma`.";
    PtxMmaSp "ptx_mma_sp" ["dtype", "shape", "A_layout", "B_layout", "A_dtype", "B_dtype", "C_dtype", "multiplicand_a", "a_index", "multiplicand_b", "b_index", "accumulator", "c_index", "metadata", "meta_index", "sparse_selector", "saturate"] -> Given, Opaque, "PTX's `mma.sp`.";
    PtxLdmatrix "ptx_ldmatrix" ["dtype", "trans", "num", "type", "local_ptr", "local_offset", "smem_ptr", "smem_offset"] -> Given, Opaque, "PTX's `ldmatrix`.";
    PtxCpAsync "ptx_cp_async" ["dtype", "shared_ptr", "shared_offset", "global_ptr", "global_offset", "bytes", "predicate?"] -> Given, Opaque, "Starts a copy from global to shared memory.";
    PtxCpAsyncBulk "ptx_cp_async_bulk" ["dtype", "shared_ptr", "shared_offset", "global_ptr", "global_offset", "bytes", "barrier_id"] -> Given, Opaque, "Starts a bulk copy from global to shared memory.";
    PtxCommitGroup "ptx_commit_group" [] -> Fixed(DType::VOID), Opaque, "Closes a group of asynchronous copies.";
    PtxWaitGroup "ptx_wait_group" ["num"] -> Fixed(DType::VOID), Opaque, "Waits until at most `num` groups of copies are unfinished.";
    PtxCpAsyncBarrier "ptx_cp_async_barrier" ["barrier_id"] -> Fixed(DType::VOID), Opaque, "Makes a barrier wait for the copies started so far.";
    CreateBarriers "create_barriers" ["barrier_count"] -> Fixed(DType::VOID), Opaque, "Makes barriers in shared memory.";
    PtxInitBarrierThreadCount "ptx_init_barrier_thread_count" ["barrier_id", "thread_count"] -> Fixed(DType::VOID), Opaque, "Sets how many threads a barrier waits for.";
    PtxArriveBarrier "ptx_arrive_barrier" ["barrier_id"] -> Fixed(DType::VOID), Opaque, "Arrives at a barrier.";
    PtxArriveBarrierExpectTx "ptx_arrive_barrier_expect_tx" ["barrier_id", "byte_count"] -> Fixed(DType::VOID), Opaque, "Arrives at a barrier that also waits for bytes to be copied.";
    PtxWaitBarrier "ptx_wait_barrier" ["barrier_id"] -> Fixed(DType::VOID), Opaque, "Waits at a barrier.";
    MakeFilledSimdgroupMatrix "make_filled_simdgroup_matrix" ["d", "index", "value", "col?", "row?"] -> Fixed(DType::HANDLE), Opaque, "Fills a Metal SIMD-group matrix.";
    SimdgroupLoad "simdgroup_load" ["d", "index", "ptr", "stride", "col?", "row?", "transpose_matrix?"] -> Fixed(DType::HANDLE), Opaque, "Loads a Metal SIMD-group matrix.";
    SimdgroupStore "simdgroup_store" ["d", "index", "ptr", "stride", "col?", "row?", "transpose_matrix?"] -> Fixed(DType::HANDLE), Opaque, "Stores a Metal SIMD-group matrix.";
    SimdgroupMultiplyAccumulate "simdgroup_multiply_accumulate" ["d", "index_d", "a", "index_a", "b", "index_b", "c", "index_c"] -> Fixed(DType::HANDLE), Opaque, "`d = a * b + c` on Metal SIMD-group matrices.";
}
