//! Gives the shared library its name, and keeps it loaded: its signal handlers must outlive a `dlclose`.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libunspool.so,-z,nodelete");
}
