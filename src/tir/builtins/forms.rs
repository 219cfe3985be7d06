//! The builtins that are carried out while reading.

use crate::base::scalar::BinOp;

super::table! {
    /// A `T.*` name that builds a statement, a buffer, a type or an expression other than a call.
    Form {
        PrimFunc "prim_func" ["private?", "check_well_formed?", "s_tir?"] "Marks a function as TIR. A private one has no name outside its module.";
        FuncAttr "func_attr" ["attrs"] "Sets attributes of the function, such as its target.";
        FuncName "func_name" ["name"] "Sets the name that the function has outside its module.";
        FuncRet "func_ret" ["ret_type"] "Sets the type that the function returns.";
        ModuleAttrs "module_attrs" ["attrs"] "Sets attributes of the module.";
        Macro "macro" | "inline" ["hygienic?"] "Marks a function whose body is read in place of each call to it.";
        MetaVar "meta_var" ["value"] "In `x = T.meta_var(value)`, names a value without a let.";
        Target "target" ["target", "host?"] "A target, from a string or a dictionary.";

        Handle "handle" ["dtype?", "storage_scope?", "is_size_var?"] "The type of a handle or of a typed pointer; or a new variable of that type.";
        Ptr "Ptr" ["dtype", "storage_scope?"] "The older spelling of a typed `T.handle`.";
        Var "var" ["dtype", "name?"] "A new variable: the older spelling of `T.int32()` and its like.";
        BufferVar "buffer_var" ["dtype", "storage_scope?"] "A new pointer: the older spelling of `T.handle(dtype, scope)`.";

        Buffer "Buffer" | "buffer_decl" | "buffer" ["shape", "dtype?", "data?", "strides?", "elem_offset?", "scope?", "align?", "offset_factor?", "buffer_type?", "axis_separators?"] "The type of a buffer parameter; or a view of the memory at `data`.";
        MatchBuffer "match_buffer" ["param", "shape?", "dtype?", "data?", "strides?", "elem_offset?", "scope?", "align?", "offset_factor?", "buffer_type?", "axis_separators?"] "Gives a handle parameter, or in a block a region of another buffer, a shape. Variables in the shape take their values from it.";
        AllocBuffer "alloc_buffer" ["shape", "dtype?", "data?", "strides?", "elem_offset?", "scope?", "align?", "offset_factor?", "buffer_type?", "axis_separators?"] "Allocates a buffer for the whole of the enclosing block or function; in the newer dialect, for the rest of the body.";
        DeclBuffer "decl_buffer" ["shape", "dtype?", "data?", "strides?", "elem_offset?", "scope?", "align?", "offset_factor?", "buffer_type?", "axis_separators?"] "Declares a view of the memory at `data`. Without `data`, it allocates the memory too.";
        PreflattenedBuffer "preflattened_buffer" ["postflattened", "shape", "dtype?", "data?", "strides?", "elem_offset?", "scope?", "align?", "offset_factor?", "buffer_type?", "axis_separators?"] "Before TVM 0.11, the shape that a flat parameter once had. It is read and dropped.";
        Allocate "allocate" ["extents", "dtype", "scope?", "condition?", "annotations?"] "Allocates memory and gives a pointer to it.";
        AllocateConst "allocate_const" ["data", "dtype", "extents", "annotations?"] "Gives a pointer to constant values.";
        Realize "realize" ["buffer_slice", "storage_scope?", "condition?"] "Gives memory to a part of a buffer, in the buffer's own scope, in programs that come from TE.";
        BufferStore "buffer_store" ["buffer", "value", "indices", "predicate?"] "The same as `buffer[indices] = value`.";
        Prefetch "prefetch" ["buffer", "bounds"] "Asks for a region to be brought into the cache.";

        Serial "serial" | "range" ["start", "stop?", "annotations?"] "A loop whose iterations run in order. `range` is the same.";
        Parallel "parallel" ["start", "stop?", "annotations?"] "A loop whose iterations run on several CPU threads.";
        Vectorized "vectorized" ["start", "stop?", "annotations?"] "A loop that becomes vector operations.";
        Unroll "unroll" ["start", "stop?", "annotations?"] "A loop that becomes a copy of its body for each iteration.";
        ThreadBinding "thread_binding" ["start", "stop?", "thread?", "annotations?"] "A loop whose iterations are GPU threads or blocks.";
        Grid "grid" ["*extents"] "Serial loops, one inside the other.";
        EnvThread "env_thread" ["thread_tag", "dtype?"] "A thread's index, to be launched later.";
        LaunchThread "launch_thread" ["thread", "extent"] "Runs what follows in `extent` threads. `thread` is a tag or comes from `T.env_thread`.";

        Block "block" ["name?", "no_realize?"] "A unit of computation that a schedule can move.";
        Init "init" [] "The first step of a block's reduction.";
        Where "where" ["predicate"] "Runs the block only where the predicate holds.";
        Reads "reads" ["*regions"] "The regions that a block reads. They are inferred if this is left out.";
        Writes "writes" ["*regions"] "The regions that a block writes. They are inferred if this is left out.";
        BlockAttr "block_attr" ["attrs"] "Sets annotations of the block.";
        AxisSpatial "axis.spatial" | "axis.S" ["dom", "binding", "dtype?"] "A block axis whose steps are independent.";
        AxisReduce "axis.reduce" | "axis.R" ["dom", "binding", "dtype?"] "A block axis that is reduced over.";
        AxisScan "axis.scan" ["dom", "binding", "dtype?"] "A block axis whose steps must run in order.";
        AxisOpaque "axis.opaque" ["dom", "binding", "dtype?"] "A block axis about which nothing is promised.";
        AxisRemap "axis.remap" ["kinds", "bindings", "dtype?"] "A block axis for each loop variable, with `S` for spatial and `R` for reduce.";

        Attr "attr" ["node", "attr_key", "value"] "Says something about `node` for what follows.";
        LetStmt "LetStmt" ["value", "type_annotation?", "var?"] "Names a value for the length of a `with` body.";
        Assert "Assert" ["condition", "message"] "The same as `assert`, for use with `with`.";
        Evaluate "evaluate" ["value"] "Computes a value for its effects. `T.evaluate(0)` does nothing.";
        Ret "ret" ["value"] "The same as `return`.";
        Range "Range" ["begin", "end"] "The integers from `begin` up to, but not including, `end`.";
        IterVar "iter_var" ["v", "dom", "iter_type", "thread_tag"] "A variable with how it iterates, as the subject of `T.attr`.";
        CommReducer "comm_reducer" ["combiner", "identity"] "A way to combine values, with the values that it starts from.";

        Add "Add" ["a", "b"] "`a + b`, never folded.";
        Sub "Sub" ["a", "b"] "`a - b`, never folded.";
        Mul "Mul" ["a", "b"] "`a * b`, never folded.";
        Div "Div" ["a", "b"] "Division, never folded. For integers it rounds towards zero.";
        Mod "truncmod" | "Mod" ["a", "b"] "The remainder with the sign of `a`, never folded.";
        FloorDivNode "FloorDiv" ["a", "b"] "`a // b`, never folded.";
        FloorModNode "FloorMod" ["a", "b"] "`a % b`, never folded.";
        Min "min" | "Min" ["a", "b"] "The lesser of two values.";
        Max "max" | "Max" ["a", "b"] "The greater of two values.";
        Eq "EQ" ["a", "b"] "`a == b`.";
        Ne "NE" ["a", "b"] "`a != b`.";
        Lt "LT" ["a", "b"] "`a < b`.";
        Le "LE" ["a", "b"] "`a <= b`.";
        Gt "GT" ["a", "b"] "`a > b`.";
        Ge "GE" ["a", "b"] "`a >= b`.";
        And "And" ["a", "b"] "`a and b`.";
        Or "Or" ["a", "b"] "`a or b`.";
        Not "Not" ["a"] "`not a`.";
        FloorDiv "floordiv" | "indexdiv" ["a", "b"] "`a // b`: division that rounds down.";
        FloorMod "floormod" | "indexmod" ["a", "b"] "`a % b`: the remainder with the sign of `b`.";
        TruncDiv "truncdiv" | "div" ["a", "b"] "Division that rounds towards zero.";
        CeilDiv "ceildiv" ["a", "b"] "Division by a positive `b` that rounds up.";
        All "all" ["*conditions"] "Whether every condition holds.";
        AnyOf "any" ["*conditions"] "Whether some condition holds.";
        Abs "abs" ["x"] "The absolute value of an integer or a float.";
        IsInf "isinf" ["x"] "Whether `x` is infinite.";
        IsFinite "isfinite" ["x"] "Whether `x` is neither infinite nor NaN.";
        MinValue "min_value" ["dtype"] "The least finite value of a type.";
        MaxValue "max_value" ["dtype"] "The greatest finite value of a type.";
        Infinity "infinity" ["dtype"] "Positive infinity in a float type.";
        IntImm "IntImm" ["dtype", "value"] "An integer constant.";
        FloatImm "FloatImm" ["dtype", "value"] "A float constant.";
        StringImm "StringImm" ["value"] "A string constant.";
        CastNode "Cast" ["dtype", "value"] "Converts a value to another type.";
        Cast "cast" ["value", "dtype"] "Converts a value to another type, folding constants.";
        Select "Select" ["condition", "true_value", "false_value"] "One of two values. Both may be computed, so it does not guard a load.";
        Ramp "Ramp" | "ramp" ["base", "stride", "lanes"] "The vector `base`, `base + stride` and so on.";
        Broadcast "Broadcast" | "broadcast" ["value", "lanes"] "A vector with the same value in every lane.";
        Shuffle "Shuffle" ["vectors", "indices"] "Picks lanes from vectors laid end to end.";
        Let "Let" ["expr", "where"] "Computes `expr` with one variable bound: `where={x: value}`.";
        BufferLoad "BufferLoad" ["buffer", "indices", "predicate?"] "The same as `buffer[indices]`.";
        CallIntrin "call_intrin" ["dtype", "func_name", "*args"] "Calls an intrinsic by its name in TVM, such as `tir.exp`.";

        SBlock "sblock" ["name?", "no_realize?"] "In the newer dialect, a unit of computation that a schedule can move.";
        SBlockAttr "sblock_attr" ["attrs"] "In the newer dialect, sets annotations of the block.";
        SBlockAllocBuffer "sblock_alloc_buffer" ["shape", "dtype?", "data?", "strides?", "elem_offset?", "scope?", "align?", "offset_factor?"] "In the newer dialect, allocates a buffer for the whole of the enclosing block or function.";
        AllocLocal "alloc_local" ["shape", "dtype?"] "In the newer dialect, `T.alloc_buffer` in `local` memory.";
        AllocShared "alloc_shared" ["shape", "dtype?"] "In the newer dialect, `T.alloc_buffer` in `shared` memory.";
        LetType "let" [] "In the newer dialect, marks a name that cannot change: `x: T.let[T.int32] = 1`. In older scripts, `with T.let(x, 1):` is a `T.LetStmt` and `T.let(x, 1, x + x)` a `T.Let`.";
        Bind "bind" | "Bind" ["value", "type_annotation?", "var?"] "In the newer dialect, names a value for the rest of the body.";
        Return "Return" ["value"] "In the newer dialect, the same as `return`.";
        MaskedLoad "masked_load" ["dtype", "buffer", "*indices_and_mask"] "In the newer dialect, loads the lanes at which the mask holds.";
        MaskedStore "masked_store" ["buffer", "value", "*indices_and_mask"] "In the newer dialect, stores the lanes at which the mask holds.";
        CallFfiKernel "call_ffi_kernel" ["func_name", "*args"] "In the newer dialect, launches a kernel. The last arguments are the values of its `launch_params=`.";
        TypeVar "TypeVar" ["name"] "In the newer dialect, an `int64` size for the functions that follow.";
    }
}

const OPERATIONS: [(Form, BinOp); 17] = [
    (Form::Add, BinOp::Add),
    (Form::Sub, BinOp::Sub),
    (Form::Mul, BinOp::Mul),
    (Form::Div, BinOp::Div),
    (Form::Mod, BinOp::Mod),
    (Form::FloorDivNode, BinOp::FloorDiv),
    (Form::FloorModNode, BinOp::FloorMod),
    (Form::Min, BinOp::Min),
    (Form::Max, BinOp::Max),
    (Form::Eq, BinOp::Eq),
    (Form::Ne, BinOp::Ne),
    (Form::Lt, BinOp::Lt),
    (Form::Le, BinOp::Le),
    (Form::Gt, BinOp::Gt),
    (Form::Ge, BinOp::Ge),
    (Form::And, BinOp::And),
    (Form::Or, BinOp::Or),
];

impl Form {
    /// Whether only the dialect of TVM 0.24 and later has it. Those rows end the table.
    pub fn is_tirx(self) -> bool {
        self as u8 >= Form::SBlock as u8
    }

    /// The operation that this form builds without folding it.
    pub fn operation(self) -> Option<BinOp> {
        OPERATIONS.iter().find(|(form, _)| *form == self).map(|(_, op)| *op)
    }

    /// Whether it only makes an expression of its arguments.
    pub fn is_expression(self) -> bool {
        use Form::*;
        self.operation().is_some()
            || matches!(self, FloorDiv | FloorMod | TruncDiv | CeilDiv | Not | All | AnyOf | Abs | IsInf | IsFinite)
            || matches!(self, MinValue | MaxValue | Infinity | IntImm | FloatImm | StringImm | CastNode | Select)
            || matches!(self, Ramp | Broadcast | Shuffle | BufferLoad | CallIntrin)
    }

    /// The form that builds `op` without folding it.
    pub fn of_operation(op: BinOp) -> Form {
        OPERATIONS.iter().find(|(_, known)| *known == op).map_or(Form::Add, |(form, _)| *form)
    }
}
