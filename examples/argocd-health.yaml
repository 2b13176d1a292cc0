# Health checks for Argo CD. Copy the entries of data into the ConfigMap argocd-cm. See docs/diagnosis.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: berth-argocd-health
data:
  resource.customizations.health.unbounded-cloud.io_Machine: |
    local status = obj.status or {}
    local health = {Ready = "Healthy", Failed = "Degraded", Pending = "Suspended"}
    return {status = health[status.phase or ""] or "Progressing", message = status.message or ""}
  resource.customizations.health.unbounded-cloud.io_MachineOperation: |
    local status = obj.status or {}
    local health = {Complete = "Healthy", Failed = "Degraded"}
    return {status = health[status.phase or ""] or "Progressing", message = status.message or ""}
  resource.customizations.health.unbounded-cloud.io_MachineConfiguration: |
    local health = {Complete = "Healthy", Halted = "Degraded", Paused = "Suspended"}
    local result = {status = "Progressing", message = "waiting for berth-controller"}
    for _, c in ipairs((obj.status or {}).conditions or {}) do
      if c.observedGeneration == obj.metadata.generation then
        if c.type == "Accepted" and c.status == "False" then
          return {status = "Degraded", message = c.message}
        elseif c.type == "RolledOut" then
          result = {status = health[c.reason] or "Progressing", message = c.message}
        end
      end
    end
    return result
  resource.customizations.health.unbounded-cloud.io_Site: |
    for _, c in ipairs((obj.status or {}).conditions or {}) do
      if c.type == "NetReady" and c.observedGeneration == obj.metadata.generation then
        return {status = c.status == "True" and "Healthy" or "Degraded", message = c.message}
      end
    end
    return {status = "Progressing", message = "waiting for berth-controller"}
