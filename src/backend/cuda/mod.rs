pub(super) fn find() -> crate::Result<Vec<super::Found>> {
    Err(super::BackendKind::Cuda.unavailable("not built yet"))
}
