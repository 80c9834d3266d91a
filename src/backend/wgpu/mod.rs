pub(super) fn find() -> crate::Result<Vec<super::Found>> {
    Err(super::BackendKind::Wgpu.unavailable("not built yet"))
}
