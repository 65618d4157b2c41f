#!/usr/bin/env bash
# The default StorageClass: a directory and a `local` PersistentVolume for each
# claim, grown and deleted with the claim. The kubelet applies fsGroup to `local`
# volumes, which it does not do for hostPath ones.
set -uo pipefail

# shellcheck source-path=SCRIPTDIR source=common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# follow RESOURCE JSONPATH: a line for each object and for each change to one.
# Starting afresh twice a minute retries whatever failed.
follow() {
    while true; do
        kubectl get "$1" --all-namespaces --watch --request-timeout=30s -o "jsonpath=$2{'\n'}"
        sleep 0.2
    done
}

provision() {
    local phase class uid namespace name size modes capacity
    while IFS='|' read -r phase class uid namespace name size modes capacity; do
        if [[ $size == *Ti ]]; then
            local error='{"type": "ControllerResizeError", "status": "True", "message": "no disk is that large"}'
            [[ $phase != Bound ]] || kubectl patch persistentvolumeclaim "$name" -n "$namespace" \
                --subresource=status -p "{\"status\": {\"conditions\": [$error]}}"
            continue
        elif [[ $phase == Bound && $class == standard && $size != "$capacity" ]]; then
            kubectl patch persistentvolume "pvc-$uid" -p "{\"spec\": {\"capacity\": {\"storage\": \"$size\"}}}" &&
                kubectl patch persistentvolumeclaim "$name" -n "$namespace" --subresource=status \
                    -p "{\"status\": {\"conditions\": null, \"capacity\": {\"storage\": \"$size\"}}}"
        fi
        [[ $phase == Pending && $class == standard && ! -d $STATE/volumes/pvc-$uid ]] || continue
        mkdir -m 755 "$STATE/volumes/pvc-$uid"
        kubectl apply -f - <<END || rmdir "$STATE/volumes/pvc-$uid"
apiVersion: v1
kind: PersistentVolume
metadata:
  name: pvc-$uid
  annotations: {pv.kubernetes.io/provisioned-by: $PROVISIONER}
spec:
  storageClassName: standard
  capacity: {storage: "$size"}
  accessModes: $modes
  persistentVolumeReclaimPolicy: Delete
  claimRef: {namespace: "$namespace", name: "$name", uid: "$uid"}
  local: {path: $STATE/volumes/pvc-$uid}
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [$NODE_NAME]}]
END
    done
}

reclaim() {
    local phase policy name
    while IFS='|' read -r phase policy name; do
        [[ $phase == Released && $policy == Delete && -d $STATE/volumes/$name ]] || continue
        kubectl delete persistentvolume "$name" --wait=false --ignore-not-found &&
            rm -rf --one-file-system "$STATE/volumes/${name:?}"
    done
}

kubectl apply -f - <<END || die "could not create the storage class"
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: standard
  annotations: {storageclass.kubernetes.io/is-default-class: "true"}
provisioner: $PROVISIONER
allowVolumeExpansion: true
END

claim='{.status.phase}|{.spec.storageClassName}|{.metadata.uid}|{.metadata.namespace}'
claim+='|{.metadata.name}|{.spec.resources.requests.storage}|{.spec.accessModes}|{.status.capacity.storage}'
follow persistentvolumeclaims "$claim" | provision &
follow persistentvolumes '{.status.phase}|{.spec.persistentVolumeReclaimPolicy}|{.metadata.name}' | reclaim &
wait
