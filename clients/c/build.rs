//! Gives the shared library the name under which `install` installs it. Its number changes only if
//! the ABI breaks.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    match std::env::var("CARGO_CFG_TARGET_OS").as_deref() {
        Ok("linux") => println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libgpir.so.0"),
        // An Android package holds only files whose names end in `.so`.
        Ok("android") => println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libgpir.so"),
        _ => {}
    }
}
