"""Java's archive of the classes that Spark loads. A JVM maps it, and need not read and verify each class again."""

import os
import shutil
import subprocess
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyspark
from py4j.protocol import Py4JError

from fraud_models.storage.stage import fingerprint
from fraud_models.toolchain import cache_folder

_RECORD = "-XX:+RecordDynamicDumpInfo"
_N_KEPT = 3  # archives, each of one installation
_FREE_BYTES = 2**30  # an archive takes a fifth of this
# Spark puts these folders on the class path, and Java archives no class path that has a folder on it.
_SETTINGS_FOLDERS = ("SPARK_CONF_DIR", "HADOOP_CONF_DIR", "YARN_CONF_DIR", "SPARK_DIST_CLASSPATH")


@dataclass(frozen=True)
class ClassArchive:
    """It only saves time: whatever goes wrong with it, the job runs without."""

    file: Path | None = None
    recording: bool = False  # this job is to write it

    @staticmethod
    def open(java: Path, jars: Sequence[Path], *, may_record: bool) -> ClassArchive:
        """Writing takes as long as two jobs save, so it is left to the second job that finds no archive.

        A container that begins each job with an empty cache then never pays for one.
        """
        spark = Path(pyspark.__file__).parent
        has_folders = any(map(os.environ.get, _SETTINGS_FOLDERS)) or (spark / "conf").exists()
        with suppress(OSError):
            if has_folders or 'JAVA_VERSION="25' not in (java / "release").read_text():
                return ClassArchive()
            made_of = [java / "lib/modules", *jars, *sorted(spark.glob("jars/*.jar"))]
            name = fingerprint(
                [(str(each), each.stat().st_size, each.stat().st_mtime_ns) for each in made_of]
            )
            file = cache_folder().absolute() / "classes" / f"{name}.jsa"
            if file.is_file():
                with suppress(OSError):
                    os.utime(file)  # those that were used last are kept
                return ClassArchive(file)
            if may_record and _takes_turn(file) and _can_record(java, file.parent):
                return ClassArchive(file, recording=True)
        return ClassArchive()

    @property
    def java_options(self) -> list[str]:
        """Java ignores an archive that fails its checksum, or that another JVM or class path made."""
        if not self.file:
            return []
        using = [f"-XX:SharedArchiveFile={self.file}", "-XX:+VerifySharedSpaces"]
        return [*([_RECORD] if self.recording else using), "-Xlog:cds*=off,aot*=off"]

    def save(self, gateway: Any) -> None:
        """Call it once the job has succeeded. Other jobs see the whole archive or none."""
        if not (self.file and self.recording):
            return
        draft = self.file.with_suffix(f".jsa-{uuid.uuid4().hex}")
        with suppress(OSError, Py4JError):
            by_use = sorted(self.file.parent.glob("*.jsa*"), key=lambda each: -each.stat().st_mtime)
            for old in by_use[_N_KEPT - 1 :]:  # the drafts of killed jobs too
                old.unlink()
            try:
                _diagnostic_command(gateway, "vmCds", ["dynamic_dump", f'"{draft}"'])
                draft.replace(self.file)
            finally:
                draft.unlink(missing_ok=True)


def _takes_turn(file: Path) -> bool:
    """The first job leaves a mark, and of the jobs that find it one removes it."""
    mark = file.with_suffix(".wanted")
    try:
        mark.unlink()
    except FileNotFoundError:
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()
        return False
    return True


def _can_record(java: Path, folder: Path) -> bool:
    """A Java that lacks the archive of its own classes refuses to start with this option."""
    tried = subprocess.run([java / "bin/java", _RECORD, "-version"], capture_output=True, check=False)
    return tried.returncode == 0 and shutil.disk_usage(folder).free > _FREE_BYTES


def _diagnostic_command(gateway: Any, name: str, arguments: list[str]) -> None:
    """As `jcmd` would run it, which a Java without development tools does not have."""
    jvm = gateway.jvm

    def array(kind: Any, values: Sequence[Any]) -> Any:
        made = gateway.new_array(kind, len(values))
        for i, value in enumerate(values):
            made[i] = value
        return made

    lang = jvm.java.lang
    # py4j may not call the server's own class, which is not public API, so this goes through its interface.
    methods = lang.Class.forName("javax.management.MBeanServer").getMethods()
    invoke = next(method for method in methods if method.getName() == "invoke")
    bean = jvm.javax.management.ObjectName("com.sun.management:type=DiagnosticCommand")
    values, types = (
        array(lang.Object, [array(lang.String, arguments)]),
        array(lang.String, ["[Ljava.lang.String;"]),
    )
    invoke.invoke(
        lang.management.ManagementFactory.getPlatformMBeanServer(),
        array(lang.Object, [bean, name, values, types]),
    )
