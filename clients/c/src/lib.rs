//! gpir's client as a C library. The doc comments of exported items become `include/gpir.h`, so they
//! use the C names.
//!
//! # Safety
//!
//! All exported functions have one contract: each pointer is NULL, or is valid for what its type
//! and length say, and an object that the library made is freed once. NULL is never dereferenced.

mod arguments;
mod call;
mod client;
mod context;
mod error;
mod info;
mod options;
mod owned;
mod results;
mod session;
mod step;

use std::ffi::c_char;

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn gpir_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    #[test]
    fn the_header_is_what_cbindgen_generates() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
        let config = cbindgen::Config::from_file(folder.join("cbindgen.toml")).unwrap();
        let builder = cbindgen::Builder::new().with_config(config);
        let mut generated = Vec::new();
        builder.with_src(folder.join("src/lib.rs")).generate().unwrap().write(&mut generated);

        let path = folder.join("include/gpir.h");
        if std::env::var_os("GPIR_WRITE_HEADER").is_some() {
            std::fs::write(&path, &generated).unwrap();
        }
        assert!(
            std::fs::read(&path).unwrap() == generated,
            "{path:?} is out of date; run this test with GPIR_WRITE_HEADER=1"
        );
    }
}
