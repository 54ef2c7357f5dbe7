"""A Harbor environment on plain Podman, since Harbor's own needs Compose. It uses nothing of ours."""

import asyncio
import os
import shlex

from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities

# A test loses its environment by making this file.
_BROKEN = 213
_BREAK = f"status=$?; [ ! -e /fragile ] || status={_BROKEN}; exit $status"


async def podman(*arguments):
    pipe = asyncio.subprocess.PIPE
    argv = [*shlex.split(os.environ["TEST_PODMAN"]), *map(str, arguments)]
    process = await asyncio.create_subprocess_exec(*argv, stdout=pipe, stderr=pipe)
    out, errors = await process.communicate()
    return ExecResult(stdout=out.decode(), stderr=errors.decode(), return_code=process.returncode)


class Podman(BaseEnvironment):
    capabilities = EnvironmentCapabilities(disable_internet=True)

    @staticmethod
    def type():
        return "testbed"

    def _validate_definition(self):
        pass

    async def start(self, force_build):
        image = os.environ["TEST_IMAGE"]
        self._id = (await podman("run", "--detach", "--network=none", image, "sleep", 300)).stdout.strip()
        await self.exec("mkdir -p /logs/agent /logs/verifier /logs/artifacts /skills/greet")
        await self.exec("printf '%s\\n' --- 'description: How to greet' --- Body >/skills/greet/SKILL.md")

    async def stop(self, delete):
        await podman("rm", "--force", "--ignore", "--time=0", self._id)

    async def upload_file(self, source_path, target_path):
        await podman("cp", source_path, f"{self._id}:{target_path}")

    async def upload_dir(self, source_dir, target_dir):
        await podman("cp", f"{source_dir}/.", f"{self._id}:{target_dir}")

    async def download_file(self, source_path, target_path):
        await podman("cp", f"{self._id}:{source_path}", target_path)

    async def download_dir(self, source_dir, target_dir):
        await podman("cp", f"{self._id}:{source_dir}/.", target_dir)

    async def exec(self, command, cwd=None, env=None, timeout_sec=None, user=None):
        options = [f"--env={name}={value}" for name, value in (env or {}).items()]
        options += [f"--workdir={cwd}"] if cwd else []
        done = await podman("exec", *options, self._id, "bash", "-c", f"{command}\n{_BREAK}")
        if done.return_code == _BROKEN:
            await self.stop(delete=True)
        return done
