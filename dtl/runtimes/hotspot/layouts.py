"""HotSpot's own name for each member of the structs in java_layout.h. None stands for a 0."""

from __future__ import annotations

from collections.abc import Mapping

VERSIONS = (17, 21, 25)

Names = Mapping[str, str | None]

_OFFSETS_17: Names = {
    "layout.block_used": "HeapBlock::Header::_used",
    "layout.block_bytes": "HeapBlock",
    "layout.blob_name": "CodeBlob::_name",
    "layout.blob_size": "CodeBlob::_size",
    "layout.blob_header_size": "CodeBlob::_header_size",
    "layout.blob_frame_words": "CodeBlob::_frame_size",
    "layout.blob_frame_complete": "CodeBlob::_frame_complete_offset",
    "layout.blob_code": "CodeBlob::_code_begin",
    "layout.nmethod_bytes": "nmethod",
    "layout.nmethod_method": "CompiledMethod::_method",
    "layout.nmethod_id": "nmethod::_compile_id",
    "layout.nmethod_original_pc": "nmethod::_orig_pc_offset",
    "layout.nmethod_deopt": "CompiledMethod::_deopt_handler_begin",
    "layout.nmethod_handle_deopt": "CompiledMethod::_deopt_mh_handler_begin",
    "layout.nmethod_pcs": "nmethod::_scopes_pcs_offset",
    "layout.nmethod_pcs_end": "nmethod::_dependencies_offset",
    "layout.nmethod_scopes": "CompiledMethod::_scopes_data_begin",
    "layout.nmethod_metadata": "nmethod::_metadata_offset",
    "layout.nmethod_immutable": None,
    "layout.nmethod_mutable": None,
    "layout.method_const": "Method::_constMethod",
    "layout.method_flags": "Method::_flags",
    "layout.const_pool": "ConstMethod::_constants",
    "layout.const_words": "ConstMethod::_constMethod_size",
    "layout.const_flags": "ConstMethod::_flags",
    "layout.const_code_size": "ConstMethod::_code_size",
    "layout.const_name": "ConstMethod::_name_index",
    "layout.const_bytes": "ConstMethod",
    "layout.pool_holder": "ConstantPool::_pool_holder",
    "layout.pool_source": "ConstantPool::_source_file_name_index",
    "layout.pool_length": "ConstantPool::_length",
    "layout.pool_bytes": "ConstantPool",
    "layout.class_name": "Klass::_name",
    "layout.symbol_length": "Symbol::_length",
    "layout.symbol_body": "Symbol::_body",
    "rare.array_length": "GrowableArrayBase::_len",
    "rare.array_data": "GrowableArray<int>::_data",
    "rare.heap_memory": "CodeHeap::_memory",
    "rare.heap_map": "CodeHeap::_segmap",
    "rare.heap_shift": "CodeHeap::_log2_segment_size",
    "rare.space_start": "VirtualSpace::_low_boundary",
    "rare.space_end": "VirtualSpace::_high_boundary",
    "rare.queue_buffer": "StubQueue::_stub_buffer",
    "rare.queue_limit": "StubQueue::_buffer_limit",
    "rare.queue_end": "StubQueue::_queue_end",
    "rare.list_length": "ThreadsList::_length",
    "rare.list_threads": "ThreadsList::_threads",
    "rare.thread_stack_end": "JavaThread::_stack_base",
    "rare.thread_stack_size": "JavaThread::_stack_size",
    "rare.thread_anchor": "JavaThread::_anchor",
    "rare.wrapper_anchor": "JavaCallWrapper::_anchor",
}
_OFFSETS_21: Names = {
    **_OFFSETS_17,
    "layout.method_flags": None,
    "layout.const_flags": "ConstMethod::_flags._flags",
}
_OFFSETS_25: Names = {
    **_OFFSETS_21,
    "layout.blob_code": "CodeBlob::_code_offset",
    "layout.nmethod_method": "nmethod::_method",
    "layout.nmethod_deopt": "nmethod::_deopt_handler_offset",
    "layout.nmethod_handle_deopt": "nmethod::_deopt_mh_handler_offset",
    "layout.nmethod_pcs_end": "nmethod::_scopes_data_offset",
    "layout.nmethod_scopes": "nmethod::_scopes_data_offset",
    "layout.nmethod_metadata": "CodeBlob::_relocation_size",  # the metadata follows the relocations
    "layout.nmethod_immutable": "nmethod::_immutable_data",
    "layout.nmethod_mutable": "CodeBlob::_mutable_data",
}
OFFSETS = {17: _OFFSETS_17, 21: _OFFSETS_21, 25: _OFFSETS_25}

_VARIABLES_17: Names = {
    "variables.heaps": "CodeCache::_heaps",
    "variables.interpreter": "AbstractInterpreter::_code",
    "variables.call_stub_return": "StubRoutines::_call_stub_return_address",
    "variables.shared_start": "MetaspaceObj::_shared_metaspace_base",
    "variables.shared_end": "MetaspaceObj::_shared_metaspace_top",
    "variables.threads": "ThreadsSMRSupport::_java_thread_list",
    "variables.oop_base": "CompressedOops::_narrow_oop._base",
    "variables.oop_shift": "CompressedOops::_narrow_oop._shift",
}
_VARIABLES_25: Names = {
    **_VARIABLES_17,
    "variables.oop_base": "CompressedOops::_base",
    "variables.oop_shift": "CompressedOops::_shift",
}
VARIABLES = {17: _VARIABLES_17, 21: _VARIABLES_17, 25: _VARIABLES_25}

# The tables leave out what virtual threads need, so these come from the symbols that a JDK keeps.
VIRTUAL_THREAD_SYMBOLS = {
    "variables.return_barrier": "_ZN12StubRoutines19_cont_returnBarrierE",
    "variables.continuation_return": "_ZN17ContinuationEntry10_return_pcE",
    "variables.has_narrow_oops": "UseCompressedOops",
    "variables.continuation_tail": "_ZN28jdk_internal_vm_Continuation12_tail_offsetE",
    "variables.chunk_parent": "_ZN26jdk_internal_vm_StackChunk14_parent_offsetE",
    "variables.chunk_sp": "_ZN26jdk_internal_vm_StackChunk10_sp_offsetE",
    "variables.chunk_bottom": "_ZN26jdk_internal_vm_StackChunk14_bottom_offsetE",
    "variables.chunk_stack": "_ZN23InstanceStackChunkKlass16_offset_of_stackE",
}

STUB_NAMES = {
    "jumping_stubs": (
        "I2C/C2I adapters",
        "vtable chunks",
        "InlineCacheBuffer",
        "MethodHandles adapters",
    ),
    "unpacking_stubs": ("DeoptimizationBlob", "UncommonTrapBlob"),
}

# What the hook takes for granted.
FIXED_OFFSETS = {
    "PcDesc": 16,
    "PcDesc::_pc_offset": 0,
    "PcDesc::_scope_decode_offset": 4,
    "JavaFrameAnchor::_last_Java_sp": 0,
    "JavaFrameAnchor::_last_Java_pc": 8,
    "JavaFrameAnchor::_last_Java_fp": 16,
}
