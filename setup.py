from setuptools import find_packages, setup

setup(
    # The top-level configs/ ships inside the package, so installed commands find it anywhere.
    packages=[*find_packages(include=["adefs_d2", "adefs_d2.*"]), "adefs_d2.shipped_configs"],
    package_dir={"adefs_d2.shipped_configs": "configs"},
    package_data={
        "": [
            "**/*.yaml",
            "**/*.csv",
            "**/*.j2",
            "**/*.css",
            "**/*.json",
            "**/*.safetensors",
            "py.typed",
        ]
    },
)
