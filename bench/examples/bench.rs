fn main() -> anyhow::Result<()> {
    cacheslice_bench::main()
}
