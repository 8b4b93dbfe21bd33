"""The steps between staging and packaging. Every command that packages runs this one list."""

from multiep.steps import output, packs, plugins, prune, symbols, vendor, verify

STEPS = (
    output.BUILD_FILES,
    plugins.STEP,
    prune.STEP,  # before the checks, so that they see what will ship
    verify.INSPECT,  # a provider that cannot serve must not cost gigabytes of downloads
    vendor.STEP,
    verify.INSPECT,
    verify.SMOKE,
    output.RECORDS,
    packs.STEP,
    symbols.STEP,
)
