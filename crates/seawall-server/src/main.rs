use mimalloc::MiMalloc;
use mimalloc::sys::mi_option_purge_delay;

#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

fn main() -> std::process::ExitCode {
    // Freed pages go back to the system at once. Otherwise each thread keeps its own peak of
    // large values, as with glibc's allocator, and together they far exceed `local_size`.
    mimalloc::option_set(mi_option_purge_delay, 0);
    seawall_server::cli::main()
}
