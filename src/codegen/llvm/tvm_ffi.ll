; Calls a packed function with the arguments of a tvm-ffi call. tvm_ffi.rs adds an entry point for each function.
;
; tvm-ffi passes an array of %irc_ffi_any. A packed function takes an array of values and an array of tags, which are
; the numbers of `abi::Tag`.

; Only a process that has loaded TVM defines this. Elsewhere its address is null, and the library still loads.
declare extern_weak void @TVMFFIErrorSetRaisedFromCStr(ptr, ptr)

; The index of the value's type, padding, and the value.
%irc_ffi_any = type { i32, i32, i64 }
; A DLTensor: the data, the device, the rank, the element type, the shape, the strides and the offset.
%irc_ffi_tensor = type { ptr, i64, i32, i32, ptr, ptr, i64 }

@irc_ffi_error_kind = private constant [13 x i8] c"RuntimeError\00"

; Converts one argument, and gives its tag. `wanted` is `t` for a tensor and `f` for a float. A tensor is copied to
; `copy`. An argument that no packed function takes gets the tag -1, which the function's own assertion refuses.
define private i32 @irc_ffi_argument(ptr %arg, i8 %wanted, ptr %value, ptr %copy) {
  %any = load %irc_ffi_any, ptr %arg
  %type = extractvalue %irc_ffi_any %any, 0
  %bits = extractvalue %irc_ffi_any %any, 2
  %address = inttoptr i64 %bits to ptr
  store i64 %bits, ptr %value
  switch i32 %type, label %refused [
    i32 0, label %none
    i32 1, label %integer
    i32 2, label %boolean
    i32 3, label %real
    i32 4, label %pointer
    i32 7, label %dl_tensor
    i32 70, label %object
  ]
refused:
  ret i32 -1
none:
  store i64 0, ptr %value
  ret i32 4
integer:
  %wants.float = icmp eq i8 %wanted, 102
  br i1 %wants.float, label %converted, label %whole
whole:
  ret i32 0
converted:
  %number = sitofp i64 %bits to double
  store double %number, ptr %value
  ret i32 2
boolean:
  ret i32 15
real:
  ret i32 2
pointer:
  ; A bare pointer is no DLTensor. It is passed as null, so that the function refuses it without reading it.
  %wants.tensor = icmp eq i8 %wanted, 116
  br i1 %wants.tensor, label %none, label %handle
handle:
  ret i32 3
dl_tensor:
  %is.null = icmp eq i64 %bits, 0
  br i1 %is.null, label %none, label %tensor
object:
  ; TVM's own tensor is an object, in which a DLTensor follows a header of 24 bytes.
  %inside = getelementptr i8, ptr %address, i64 24
  br label %tensor
tensor:
  %source = phi ptr [ %address, %dl_tensor ], [ %inside, %object ]
  %fields = load %irc_ffi_tensor, ptr %source
  ; DLPack's `bool` has the code 6 and 8 bits, and a packed function expects an unsigned integer of 1 bit.
  %dtype = extractvalue %irc_ffi_tensor %fields, 3
  %is.bool = icmp eq i32 %dtype, u0x00010806
  %expected = select i1 %is.bool, i32 u0x00010101, i32 %dtype
  %changed = insertvalue %irc_ffi_tensor %fields, i32 %expected, 3
  store %irc_ffi_tensor %changed, ptr %copy
  store ptr %copy, ptr %value
  ret i32 7
}

; `wanted` has a letter for each of the function's `params` parameters. `messages` has the text of each
; status from -1 down to `-faults`, and then one for any other.
define private i32 @irc_ffi_call(
    ptr %function, ptr %wanted, i32 %params, ptr %messages, i32 %faults, ptr %args, i32 %count, ptr %result) {
start:
  ; The function refuses a wrong count before it reads any argument, so no more are converted than it takes.
  %slots = add i32 %params, 1
  %values = alloca i64, i32 %slots
  %tags = alloca i32, i32 %slots
  %copies = alloca %irc_ffi_tensor, i32 %slots
  %returned = alloca i64
  %returned.tag = alloca i32
  store i64 0, ptr %returned
  store i32 4, ptr %returned.tag
  %is.expected = icmp eq i32 %count, %params
  %converted = select i1 %is.expected, i32 %count, i32 0
  br label %next
next:
  %index = phi i32 [ 0, %start ], [ %following, %convert ]
  %is.done = icmp eq i32 %index, %converted
  br i1 %is.done, label %call, label %convert
convert:
  %arg = getelementptr %irc_ffi_any, ptr %args, i32 %index
  %letter.place = getelementptr i8, ptr %wanted, i32 %index
  %letter = load i8, ptr %letter.place
  %value = getelementptr i64, ptr %values, i32 %index
  %copy = getelementptr %irc_ffi_tensor, ptr %copies, i32 %index
  %tag = call i32 @irc_ffi_argument(ptr %arg, i8 %letter, ptr %value, ptr %copy)
  %tag.place = getelementptr i32, ptr %tags, i32 %index
  store i32 %tag, ptr %tag.place
  %following = add i32 %index, 1
  br label %next
call:
  %given.values = select i1 %is.expected, ptr %values, ptr null
  %given.tags = select i1 %is.expected, ptr %tags, ptr null
  %status = call i32 %function(
      ptr %given.values, ptr %given.tags, i32 %count, ptr %returned, ptr %returned.tag, ptr null)
  %has.failed = icmp ne i32 %status, 0
  br i1 %has.failed, label %failed, label %finished
finished:
  %result.tag = load i32, ptr %returned.tag
  %result.bits = load i64, ptr %returned
  %is.integer = icmp eq i32 %result.tag, 0
  %is.float = icmp eq i32 %result.tag, 2
  %is.boolean = icmp eq i32 %result.tag, 15
  %integer.or.none = select i1 %is.integer, i32 1, i32 0
  %number.or.none = select i1 %is.float, i32 3, i32 %integer.or.none
  %type = select i1 %is.boolean, i32 2, i32 %number.or.none
  %typed = insertvalue %irc_ffi_any zeroinitializer, i32 %type, 0
  %any = insertvalue %irc_ffi_any %typed, i64 %result.bits, 2
  store %irc_ffi_any %any, ptr %result
  ret i32 0
failed:
  %has.tvm = icmp ne ptr @TVMFFIErrorSetRaisedFromCStr, null
  br i1 %has.tvm, label %raise, label %raised
raise:
  %fault = xor i32 %status, -1
  %is.listed = icmp ult i32 %fault, %faults
  %row = select i1 %is.listed, i32 %fault, i32 %faults
  %message.place = getelementptr ptr, ptr %messages, i32 %row
  %message = load ptr, ptr %message.place
  call void @TVMFFIErrorSetRaisedFromCStr(ptr @irc_ffi_error_kind, ptr %message)
  br label %raised
raised:
  ret i32 -1
}
