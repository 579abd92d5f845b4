fn main() -> std::process::ExitCode {
    seawall_server::cli::main()
}
