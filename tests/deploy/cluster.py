"""A real Kubernetes control plane on the loopback address. It has no kubelet, so its Pods are made and never run."""

import base64
import json
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import trustme

from tests.deploy.tools import CHART, HERE, eventually, kubernetes_tool, run, serving
from thalweg.testing.kafka import free_ports

CONTROLLERS = "statefulset,serviceaccount,garbagecollector,disruption,job,pvc-protection"
FOUR_VALUES = {"app": "shop:app", "brokers": "kafka:9092", "image": {"repository": "shop", "tag": "1"}}


@contextmanager
def control_plane(folder):
    """Yields the path of its kubeconfig."""
    store, peers, api = free_ports(3)
    token = secrets.token_hex()
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    trustme.CA().private_key_pem.write_to_path(folder / "accounts.key")
    server = {"server": f"https://127.0.0.1:{api}", "certificate-authority": str(folder / "apiserver.crt")}
    kubeconfig = folder / "kubeconfig"
    kubeconfig.touch(0o600)
    kubeconfig.write_text(
        json.dumps(
            {
                "clusters": [{"name": "test", "cluster": server}],
                "users": [{"name": "test", "user": {"token": token}}],
                "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
                "current-context": "test",
            }
        )
    )
    kubectl = [kubernetes_tool("kubectl"), f"--kubeconfig={kubeconfig}", f"--cache-dir={folder / 'cache'}"]
    with ExitStack() as servers:

        def start(name, *flags):
            servers.enter_context(serving(folder / f"{name}.log", kubernetes_tool(name), *flags))

        start(
            "etcd",
            f"--data-dir={folder / 'etcd'}",
            f"--listen-client-urls=http://127.0.0.1:{store}",
            f"--advertise-client-urls=http://127.0.0.1:{store}",
            f"--listen-peer-urls=http://127.0.0.1:{peers}",
        )
        start(
            "kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{store}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={api}",
            f"--cert-dir={folder}",
            f"--token-auth-file={folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--feature-gates=PodTopologyLabelsAdmission=true",  # It is on by default from 1.35.
            "--service-cluster-ip-range=10.96.0.0/24",
            "--service-account-issuer=https://localhost",
            f"--service-account-key-file={folder / 'accounts.key'}",
            f"--service-account-signing-key-file={folder / 'accounts.key'}",
        )
        eventually(
            lambda: run(*kubectl, "get", "--raw=/readyz", check=False).returncode == 0,
            f"the API server, whose log is in {folder}",
        )
        run(*kubectl, "apply", "-f", HERE / "crds.yaml")
        start(
            "kube-controller-manager",
            f"--kubeconfig={kubeconfig}",
            "--leader-elect=false",
            "--secure-port=0",
            f"--controllers={CONTROLLERS}",
        )
        # `kubectl wait` fails outright on a definition that has no status yet, so it is asked again.
        established = [*kubectl, "wait", "--for=condition=Established", "--all", "crd"]
        eventually(lambda: run(*established, check=False).returncode == 0, "the custom resources")
        yield kubeconfig


def _conditions(job):
    return {condition["type"] for condition in job["status"].get("conditions", ())}


class Release:
    """The chart as the release `shop`, in a namespace of its own that enforces the `restricted` standard."""

    def __init__(self, kubeconfig, namespace):
        self.namespace = namespace
        self._scope = [f"--kubeconfig={kubeconfig}", f"--namespace={namespace}"]
        self._cache = kubeconfig.with_name("cache")
        self.kubectl("create", "namespace", namespace)
        self.kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted")

    def kubectl(self, *words, **options):
        return run(kubernetes_tool("kubectl"), *self._scope, f"--cache-dir={self._cache}", *words, **options)

    def helm(self, *words, **options):
        return run(kubernetes_tool("helm"), *self._scope, *words, **options)

    def deploy(self, values=None, *flags, check=True, chart=CHART, name="shop"):
        values = json.dumps(FOUR_VALUES | (values or {}))
        return self.helm("upgrade", "--install", name, chart, "--values=-", *flags, stdin=values, check=check)

    def serving_jobs(self, action, finish=None):
        """Runs `action` while each Pod of a Job goes to `finish`, or succeeds. Returns the arguments of those Pods."""
        ran = []

        def settled():
            done = running.done()
            jobs = {
                job["metadata"]["name"] for job in self.get("jobs") if not {"Complete", "Failed"} & _conditions(job)
            }
            for pod in self.get("pods", "--selector=job-name", "--field-selector=status.phase=Pending") if jobs else ():
                if "deletionTimestamp" in pod["metadata"]:
                    continue
                if self.secret_variables(pod) is None:
                    jobs.discard(pod["metadata"]["labels"]["job-name"])
                else:
                    ran.append(pod["spec"]["containers"][0]["args"])
                    finish(pod) if finish else self.report(pod, {"phase": "Succeeded"})
            return done and not jobs

        with ThreadPoolExecutor() as background:
            running = background.submit(action)
            eventually(settled, "Helm and its Jobs", seconds=240)
        running.result()
        return ran

    def secret_variables(self, pod):
        """The variables that a Pod takes from Secrets. If one is missing, a kubelet would not start it: `None`."""
        found = {}
        for variable in pod["spec"]["containers"][0]["env"]:
            if source := variable.get("valueFrom", {}).get("secretKeyRef"):
                secrets = self.get("secrets", f"--field-selector=metadata.name={source['name']}")
                if not secrets or source["key"] not in secrets[0].get("data", {}):
                    return None
                found[variable["name"]] = base64.b64decode(secrets[0]["data"][source["key"]]).decode()
        return found

    def get(self, kinds, *flags):
        return json.loads(self.kubectl("get", kinds, "--output=json", *flags).stdout)["items"]

    def names(self, kinds):
        return sorted(item["metadata"]["name"] for item in self.get(kinds))

    def pods(self, component="app"):
        return self.get("pods", f"--selector=app.kubernetes.io/component={component}")

    def wait_for_pods(self, count, component="app"):
        """Helm succeeds even if no Pod is admitted, so only this shows that the chart works."""
        try:
            eventually(lambda: len(self.pods(component)) == count, f"{count} Pods of {component}", seconds=60)
        except AssertionError as error:
            error.add_note(self.kubectl("get", "events").stdout)
            raise
        return self.pods(component)

    def schedule(self, pod, zone):
        """Binds a Pod to a new node in a zone, as a scheduler would. Returns the Pod as it then is."""
        name = pod["metadata"]["name"]
        node = {"name": f"{self.namespace}-{name}", "labels": {"topology.kubernetes.io/zone": zone}}
        self.kubectl("create", "--filename=-", stdin=json.dumps({"apiVersion": "v1", "kind": "Node", "metadata": node}))
        binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": node["name"]}}
        path = f"/api/v1/namespaces/{self.namespace}/pods/{name}/binding"
        self.kubectl("create", f"--raw={path}", "--filename=-", stdin=json.dumps(binding))
        return self.get("pods", f"--field-selector=metadata.name={name}")[0]

    def report(self, pod, status):
        """Sets a Pod's status, as a kubelet would."""
        patch = json.dumps({"status": status})
        self.kubectl("patch", "pod", pod["metadata"]["name"], "--subresource=status", f"--patch={patch}")
