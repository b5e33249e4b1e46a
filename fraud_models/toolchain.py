"""What Spark needs besides Python: Java, and the jars and settings for Delta and S3."""

import hashlib
import os
import re
import shutil
import ssl
import subprocess
import sys
import tempfile
import warnings
from importlib.util import find_spec
from pathlib import Path

from platformdirs import user_cache_path

from fraud_models.errors import TabfraudError

DELTA_JARS = {  # Maven coordinates, and SHA-256 sums
    "io.delta:delta-spark_4.3_2.13:4.5.0": "2b764b00df8992ed9443aa7bd2a22c8de3ac09678ffa5b64875fa5f7fbbe8f14",
    "io.delta:delta-storage:4.5.0": "995fb0ddb2b4bcbde287abe5094d75fb460df5b3e343e2a7bb2accd6b838a25e",
}
S3_JARS = {
    "org.apache.hadoop:hadoop-aws:3.5.0": "66bd9eefb938b1a1657487324b63c13df2d8b17164a1dd24e0ef37b905bc5baa",
    "software.amazon.awssdk:bundle:2.35.4": "db4b55f24ad1b4e70f17eb1717a4de76a8dadc5a27d764be7c44ff67b2c1c677",
    "software.amazon.s3.analyticsaccelerator:analyticsaccelerator-s3:1.3.1": (
        "4959a9747cbb479c73c3ffbcd479bee5b014f8b2880994585a8693fb9d24675e"
    ),
}
DELTA_SETTINGS = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
}
S3_SETTINGS = {  # Hadoop's own list of providers has neither profiles nor service accounts
    "spark.hadoop.fs.s3a.aws.credentials.provider": (
        "software.amazon.awssdk.auth.credentials.DefaultCredentialsProvider"
    )
}
SPARK_VERSION = "4.3"  # the only one that Delta's jar is built for
JAVA_VERSIONS = ("17", "21", "25")
_OWN_JAVA = Path(sys.prefix) / "java"


def cache_folder() -> Path:
    return Path(os.environ.get("TABFRAUD_CACHE") or user_cache_path("tabfraud"))


def java_home() -> Path:
    """A Java that Spark runs on. Without one, installs it beside this Python if a conda client is at hand."""
    if home := _find_java():
        return home
    conda_install("openjdk=25", _OWN_JAVA)
    if home := _find_java():
        return home
    raise TabfraudError(
        "Spark needs Java: install openjdk-25-jre-headless (Debian, Ubuntu) or openjdk@25 (Homebrew)."
    )


def conda_install(package: str, prefix: Path) -> None:
    """From conda-forge. Without a conda client, it does nothing."""
    if client := next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None):
        print(f"Installing {package} from conda-forge into {prefix}", file=sys.stderr)
        channel = ["--override-channels", "-c", "conda-forge"]
        subprocess.run([client, "create", "-yq", "-p", prefix, *channel, package], stdout=2, check=False)


def _find_java() -> Path | None:
    homes = [os.environ.get("JAVA_HOME"), _OWN_JAVA / "lib/jvm"]
    for java in [*(shutil.which(Path(home) / "bin/java") for home in homes if home), shutil.which("java")]:
        if java:
            command = [java, "-XshowSettings:properties", "-version"]
            printed = subprocess.run(command, capture_output=True, text=True, check=False).stderr
            settings = dict(re.findall(r"(java\.home|java\.specification\.version) = (.*)", printed))
            if settings.get("java.specification.version") in JAVA_VERSIONS:
                return Path(settings["java.home"])
    return None


def s3_settings() -> dict[str, str]:
    """Points Spark at the store that pyarrow and deltalake find in the environment. No key is copied."""
    settings = dict(S3_SETTINGS)
    if endpoint := os.environ.get("AWS_ENDPOINT_URL"):
        settings["spark.hadoop.fs.s3a.endpoint"] = endpoint
        settings["spark.hadoop.fs.s3a.endpoint.region"] = os.environ.get("AWS_REGION", "us-east-1")
        settings["spark.hadoop.fs.s3a.path.style.access"] = "true"
    return settings


def spark_jars(*, s3: bool = False, ivy_settings: Path | None = None) -> list[Path]:
    """The jars in the per-user cache, fetched first where they are absent or damaged."""
    jars = []
    for coordinates, checksum in (DELTA_JARS | S3_JARS if s3 else DELTA_JARS).items():
        _, artefact, version = coordinates.split(":")
        jar = cache_folder() / "jars" / f"{artefact}-{version}.jar"
        if not _matches(jar, checksum):
            _fetch(coordinates, jar, checksum, ivy_settings)
        jars.append(jar)
    return jars


def _matches(jar: Path, checksum: str) -> bool:
    if not jar.is_file():
        return False
    with jar.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == checksum


def _fetch(coordinates: str, jar: Path, checksum: str, ivy_settings: Path | None) -> None:
    """By coordinates, with the Ivy that pyspark ships, and without the jar's many dependencies."""
    pyspark = find_spec("pyspark")
    assert pyspark is not None
    ivy = next(Path(str(pyspark.origin)).parent.glob("jars/ivy-*.jar"))
    jar.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=jar.parent) as folder:
        home = java_home()
        trust = _system_trust(Path(folder)) if home.is_relative_to(_OWN_JAVA.resolve()) else []
        command = [home / "bin/java", *trust, "-jar", ivy, "-cache", f"{folder}/cache", "-confs", "master"]
        command += ["-dependency", *coordinates.split(":")]
        command += ["-retrieve", f"{folder}/[artifact]-[revision].[ext]"]
        command += ["-settings", ivy_settings] if ivy_settings else []
        subprocess.run(command, capture_output=True, check=False)  # type: ignore[arg-type]
        fetched = Path(folder) / jar.name
        if not _matches(fetched, checksum):
            fault = "has the wrong checksum" if fetched.exists() else "could not be fetched"
            raise TabfraudError(
                f"{coordinates} {fault}. Name a mirror with "
                f"`tabfraud setup --ivy-settings FILE`, or put the jar at {jar}."
            )
        fetched.replace(jar)


def _system_trust(folder: Path) -> list[str]:
    """Options under which Java trusts what Python does. conda-forge's build knows no company's proxy."""
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, pkcs12

    trusted = ssl.create_default_context().get_ca_certs(binary_form=True)
    if not trusted:
        return []
    with warnings.catch_warnings(action="ignore"):  # about old roots' serial numbers
        entries = [
            pkcs12.PKCS12Certificate(x509.load_der_x509_certificate(der), b"%d" % i)
            for i, der in enumerate(trusted)
        ]
    store = folder / "trusted.p12"
    store.write_bytes(pkcs12.serialize_java_truststore(entries, BestAvailableEncryption(b"public")))
    return [f"-Djavax.net.ssl.trustStore={store}", "-Djavax.net.ssl.trustStorePassword=public"]
