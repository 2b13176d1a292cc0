#!/bin/sh
# kubectl for the demo's cluster, with Berth's plugin.
demo={{shell .}}
PATH=$demo/bin:$PATH KUBECONFIG=$demo/kubeconfig exec "$demo/libexec/kubectl" "$@"
