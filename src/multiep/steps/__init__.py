"""The steps between staging and packaging. Every command that packages runs this one list."""

from multiep.steps import loader, output, packs, plugins, prune, symbols, vendor, verify

STEPS = (
    prune.STEP,  # before the loader, whose rules name the GPUs that are left
    loader.STEP,
    output.BUILD_FILES,
    plugins.STEP,
    verify.INSPECT,  # a provider that cannot serve must not cost gigabytes of downloads
    vendor.STEP,
    verify.INSPECT,
    verify.SMOKE,
    output.RECORDS,
    packs.STEP,
    symbols.STEP,
)
