//! Every `T.*` name. The reader, the printer, the checks and the reference page all read these rows.
//!
//! An [`Intrinsic`] stays in the IR as a call. A [`Form`] is carried out while reading, and becomes
//! some other node. The names of data types, such as `T.int32`, are not listed.

mod evaluate;
mod forms;
mod intrinsics;

pub use forms::Form;
pub use intrinsics::{Effect, Intrinsic, Returns, family_named};

crate::base::saved_by_name!(Intrinsic, |own: Intrinsic| own.signature().name, Intrinsic::named);

/// How a builtin is called.
#[derive(Debug)]
pub struct Signature {
    /// The name after `T.`.
    pub name: &'static str,
    /// `name?` may be left out, and `*name` takes all the remaining positional arguments.
    pub params: &'static [&'static str],
    pub doc: &'static str,
}

impl Signature {
    /// The name with its prefix, such as `T.serial`. A method's name starts with its dot.
    pub fn path(&self) -> String {
        let prefix = match self.name {
            name if name.starts_with('.') => "buffer",
            name if name.starts_with("module_") => "I.",
            "TypeVar" => "",
            _ => "T.",
        };
        format!("{prefix}{}", self.name)
    }

    /// The call with its parameters, such as `T.serial(start, [stop], [annotations])`.
    pub fn usage(&self) -> String {
        let shown = |param: &&str| param.strip_suffix('?').map_or((*param).to_owned(), |name| format!("[{name}]"));
        format!("{}({})", self.path(), self.params.iter().map(shown).collect::<Vec<_>>().join(", "))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Builtin {
    Form(Form),
    Intrinsic(Intrinsic),
}

impl Builtin {
    pub fn named(name: &str) -> Option<Builtin> {
        Form::named(name).map(Builtin::Form).or_else(|| Intrinsic::named(name).map(Builtin::Intrinsic))
    }

    pub fn all() -> impl Iterator<Item = Builtin> {
        let forms = Form::ALL.iter().copied().map(Builtin::Form);
        forms.chain(Intrinsic::ALL.iter().copied().map(Builtin::Intrinsic))
    }

    pub fn signature(self) -> &'static Signature {
        match self {
            Builtin::Form(form) => form.signature(),
            Builtin::Intrinsic(intrinsic) => intrinsic.signature(),
        }
    }
}

/// Names that TVM has and irc refuses, each with what it is.
pub const UNSUPPORTED: &[(&str, &str)] = &[
    ("Reduce", "a reduction expression of TE"),
    ("ProducerLoad", "a tensor access of TE"),
    ("Any", "a Relay dimension"),
    ("load", "a construct that TVM removed in 0.9"),
    ("store", "a construct that TVM removed in 0.9"),
    ("index_map", "an index map"),
];

/// What a name of the newer dialect is, if irc refuses it.
pub fn unsupported_in_tirx(name: &str) -> Option<&'static str> {
    const GROUPS: &[(&str, &str)] = &[
        (
            "part of TVM's builder for Python",
            "If Then Else While Break Continue IterVar CommReducer \
             CallEffectKind DtypeConstructor LetAnnotation LocalVectorAnnotation add_to_parent arg \
             block_name_suffix_context builder parser register_script_namespace scalar_wrapper",
        ),
        ("a short name for a type", "bf16 f16 f32 f64 i8 i16 i32 i64 u8 u16 u32 u64 boolean"),
        (
            "a call into TVM's runtime",
            "tvm_call_packed tvm_call_cpacked tvm_call_packed_lowered tvm_call_cpacked_lowered",
        ),
        (
            "part of the tile layer",
            "TileLayout ComposeLayout Layout Iter S R tile device_entry ExecScope ScopeIdDef scope_id cluster \
             cluster_id cta cta_id cta_id_in_cluster cta_id_in_pair warpgroup warpgroup_id wg wg_reg_tile warp warp_id \
             warp_id_in_wg lane_id thread thread_id thread_id_in_wg thread_return SMEMPool TMEMPool smem tmem TensorMap \
             tensormap_encode_tiled alloc_cast_frag alloc_tcgen05_ldst_frag filter selector hint",
        ),
        ("a family of one device's intrinsics", "ptx metal webgpu nki nvshmem"),
        ("worked out by Python", "jit constexpr meta_class static_assert Optional"),
        (
            "a builtin of TVM 0.24 and later",
            "alloc_scalar decl_scalar local_scalar shared_scalar ptr_byte_offset ptr \
             print_buffer call_kernel ignore_loop_partition tvm_warp_shuffle_xor tvm_global_barrier_kinit Call Tuple \
             cooperative_tensor_fill cooperative_tensor_load cooperative_tensor_store \
             cooperative_tensor_multiply_accumulate tvm_kernel_replace_point",
        ),
    ];
    let group = GROUPS.iter().find(|(_, names)| names.split(' ').any(|known| known == name)).map(|(what, _)| *what);
    group.or(unsupported_type(name))
}

/// What a data type of TVM's is, if irc refuses it.
pub fn unsupported_type(name: &str) -> Option<&'static str> {
    match name {
        "tensormap" => Some("part of the tile layer"),
        _ if name.starts_with("custom[") => Some("a custom data type"),
        _ if ["float4_e", "float6_e", "float8_e"].iter().any(|start| name.starts_with(start)) => {
            Some("a small float type")
        }
        _ => None,
    }
}

/// Whether `I.name` is in TVM, and refused by irc.
pub fn is_unsupported_in_ir(name: &str) -> bool {
    const NAMES: &str = "GenericConst IRModuleFrame Range StringImm StringType decl_function def_function \
        dummy_global_info lookup_name lookup_vdevice meta_var module_get_attr module_set_attr pyfunc vdevice";
    name.starts_with("module_global") || NAMES.split(' ').any(|known| known == name)
}

/// Declares an enum with a [`Signature`] for each variant. Names after `|` are other spellings.
macro_rules! table {
    ($(#[$attr:meta])* $enum:ident {
        $($variant:ident $name:literal $(| $alias:literal)* [$($param:literal),*] $doc:literal;)*
    }) => {
        $(#[$attr])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $enum { $($variant),* }

        impl $enum {
            pub const ALL: &[$enum] = &[$($enum::$variant),*];

            pub fn named(name: &str) -> Option<$enum> {
                match name {
                    $($name $(| $alias)* => Some($enum::$variant),)*
                    _ => None,
                }
            }

            pub fn signature(self) -> &'static super::Signature {
                match self {
                    $($enum::$variant => &super::Signature { name: $name, params: &[$($param),*], doc: $doc }),*
                }
            }
        }
    };
}
use table;
