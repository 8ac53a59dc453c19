"""The config keys, and the reading and checking of config files."""

from adefs_d2.config.defaults import add_adefs_config
from adefs_d2.config.loading import config_from_settings, load_config, settings_of, with_settings

__all__ = [
    "add_adefs_config",
    "config_from_settings",
    "load_config",
    "settings_of",
    "with_settings",
]
