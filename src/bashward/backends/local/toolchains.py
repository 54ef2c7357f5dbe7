"""The host's toolchains: which variables they need."""

from collections.abc import Mapping

SYSTEM_FOLDERS = (
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/nix/store",
    "/gnu/store", "/sys/devices/system", "/var/lib/dpkg",
)  # fmt: skip
# Variables that say where a toolchain is installed.
ROOT_VARIABLES = (
    "ASDF_DATA_DIR", "ASDF_DIR", "CONDA_PREFIX", "DOTNET_ROOT", "GOROOT", "JAVA_HOME", "MISE_DATA_DIR",
    "NODENV_ROOT", "NVM_DIR", "PYENV_ROOT", "RBENV_ROOT", "RUSTUP_HOME", "SDKMAN_DIR",
    "UV_PYTHON_INSTALL_DIR", "VIRTUAL_ENV", "VOLTA_HOME",
)  # fmt: skip
# Variables that name the certificates to trust.
TRUST_VARIABLES = (
    "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "PIP_CERT", "REQUESTS_CA_BUNDLE",
    "SSL_CERT_DIR", "SSL_CERT_FILE",
)  # fmt: skip
# Variables that choose among installed versions, or say where a toolchain writes.
_CHOICE_VARIABLES = (
    "CARGO_HOME", "CONDA_DEFAULT_ENV", "GOPATH", "GOTOOLCHAIN", "NODENV_VERSION", "PYENV_VERSION",
    "RBENV_VERSION", "RUSTUP_TOOLCHAIN",
)  # fmt: skip


def toolchain_variables(host: Mapping[str, str]) -> dict[str, str]:
    names = (*ROOT_VARIABLES, *TRUST_VARIABLES, *_CHOICE_VARIABLES)
    return {name: host[name] for name in names if host.get(name)}
