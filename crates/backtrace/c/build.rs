//! Gives the shared library its name, and keeps it loaded: its signal handlers must outlive a `dlclose`.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libunspool.so,-z,nodelete");
    // glibc turns a program's shadow stack off if it loads a library that does not claim to work with one.
    if std::env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "x86_64") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-z,shstk");
    }
}
