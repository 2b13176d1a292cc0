---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: machineoperations.unbounded-cloud.io
spec:
  group: unbounded-cloud.io
  names:
    kind: MachineOperation
    listKind: MachineOperationList
    plural: machineoperations
    shortNames:
    - mop
    singular: machineoperation
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.operationKind
      name: Operation
      type: string
    - jsonPath: .spec.machineRef
      name: Machine
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.message
      name: Message
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.startedAt
      name: Started
      priority: 1
      type: date
    - jsonPath: .status.completedAt
      name: Completed
      priority: 1
      type: date
    name: v1alpha3
    schema:
      openAPIV3Schema:
        description: MachineOperation is an order to do one thing, once, to a Machine
          or a group of them.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: What to do, and to which Machines. It cannot be changed.
            properties:
              continueOnFailure:
                description: 'With a selector: go on to the other Machines after one
                  has failed, until maxUnavailable of them have.'
                type: boolean
              machineRef:
                description: The name of the one Machine to act on. Set this or machineSelector.
                type: string
              machineSelector:
                description: Picks the Machines to act on by their labels; each gets
                  an operation of its own. It must not be empty.
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements.
                      The requirements are ANDed.
                    items:
                      description: |-
                        A label selector requirement is a selector that contains values, a key, and an operator that
                        relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies
                            to.
                          type: string
                        operator:
                          description: |-
                            operator represents a key's relationship to a set of values.
                            Valid operators are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: |-
                            values is an array of string values. If the operator is In or NotIn,
                            the values array must be non-empty. If the operator is Exists or DoesNotExist,
                            the values array must be empty. This array is replaced during a strategic
                            merge patch.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: |-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                      map is equivalent to an element of matchExpressions, whose key field is "key", the
                      operator is "In", and the values array contains only "value". The requirements are ANDed.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-validations:
                - message: must not be empty, since that would select every Machine
                  rule: (has(self.matchLabels) && size(self.matchLabels) > 0) || (has(self.matchExpressions)
                    && size(self.matchExpressions) > 0)
              maxUnavailable:
                anyOf:
                - type: integer
                - type: string
                description: |-
                  With a selector: how many of the Machines may be down at once, as a number or a percentage (rounded down, but
                  to no less than 1). The default is 1. Machines that have failed or are not Ready count too.
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: must be a number from 1, or a percentage from 1% to 100%
                  rule: 'type(self) == int ? self >= 1 : self.matches(''^([1-9][0-9]?|100)%$'')'
              operationKind:
                description: What to do. Kinds that start with Node or Agent leave
                  the host's own OS running.
                enum:
                - NodeReboot
                - NodeRepave
                - AgentUpgrade
                - AgentReset
                - HostHardReboot
                - HostSoftReboot
                - HostPowerOff
                - HostPowerOn
                - HostReplace
                - SupportBundle
                type: string
              parameters:
                additionalProperties:
                  type: string
                description: |-
                  Settings of that kind. NodeReboot, HostSoftReboot and AgentReset take drain, drainTimeout and force; AgentReset
                  also takes purge. NodeRepave takes the first three, and settle, healthTimeout, upTo, version and notAfter.
                  AgentUpgrade takes downloadURL and sha256. The kinds that use a BMC take bmcTimeout; HostPowerOff and HostReplace
                  also take shutdownTimeout, and HostReplace bootTimeout, stallTimeout and joinTimeout. Any other makes the operation fail.
                type: object
              startDeadlineSeconds:
                description: |-
                  The operation fails if nobody has started it this long after its creation. The default is an hour. With a
                  selector, it counts for each Machine from when that Machine's turn comes, and also bounds a wait for Machines
                  that are down.
                format: int32
                minimum: 1
                type: integer
              ttlSecondsAfterFinished:
                description: How long to keep this object after it has completed or
                  failed. Without it, the object stays.
                format: int32
                minimum: 0
                type: integer
            required:
            - operationKind
            type: object
            x-kubernetes-validations:
            - message: spec is immutable; create another operation instead
              rule: self == oldSelf
            - message: set exactly one of machineRef and machineSelector
              rule: (has(self.machineRef) && size(self.machineRef) > 0) != has(self.machineSelector)
          status:
            description: How far it has got, as told by whoever carries it out.
            properties:
              completedAt:
                description: When it completed or failed.
                format: date-time
                type: string
              conditions:
                description: Milestones. Wait on Completed.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              machines:
                description: 'With a selector: how many Machines are at each point.'
                properties:
                  complete:
                    description: Their operation completed.
                    format: int32
                    type: integer
                  failed:
                    description: Their operation failed or was cancelled.
                    format: int32
                    type: integer
                  running:
                    description: They have an operation of their own that is not over.
                    format: int32
                    type: integer
                  skipped:
                    description: 'They were left alone: the operation stopped before
                      their turn, or they had no host by then.'
                    format: int32
                    type: integer
                  total:
                    description: How many matched when the operation started.
                    format: int32
                    type: integer
                  waiting:
                    description: Their turn has not come.
                    format: int32
                    type: integer
                required:
                - complete
                - failed
                - running
                - skipped
                - total
                - waiting
                type: object
              message:
                description: What is happening, or why it failed.
                type: string
              observedMachineGeneration:
                description: The generation that the Machine had when the work began.
                format: int64
                type: integer
              phase:
                description: Pending, InProgress, Complete or Failed.
                type: string
              startedAt:
                description: When the work began.
                format: date-time
                type: string
              targets:
                description: |-
                  Progress on each Machine. The set is fixed at the start, whatever happens to labels afterwards. With a selector,
                  at most 100 are listed: first those that failed, then those that are running.
                items:
                  description: MachineOperationTargetStatus is an operation's progress
                    on one Machine, in enough detail to resume it.
                  properties:
                    attempts:
                      description: How often the BMC or provider has been told to
                        act. Merely asking for its state does not count.
                      format: int32
                      type: integer
                    bmcSession:
                      description: The path of the login that is open on the BMC,
                        so that a successor can close it. It is no credential.
                      type: string
                    bootID:
                      description: The kernel's boot ID ahead of a HostSoftReboot.
                        A different one proves the reboot.
                      type: string
                    bootMedia:
                      description: 'For a HostReplace by any boot protocol: what it
                        has to clean up, and how far the installer has come.'
                      properties:
                        abandoned:
                          description: The operation has failed, and has let go of
                            the host.
                          type: boolean
                        bootAttempts:
                          description: How often the host was powered on to boot the
                            media.
                          format: int32
                          type: integer
                        certFingerprint:
                          description: A copy of the BMC's pinned certificate fingerprint.
                          type: string
                        claim:
                          description: The disk that the installer may overwrite.
                            Until this is set, no disk has been touched.
                          properties:
                            disk:
                              description: The disk, by its most lasting path.
                              type: string
                            formerCredentialID:
                              description: The Machine's status.bootstrap.credentialID
                                at the time. The new OS enrols for another.
                              type: string
                            formerNodeBootID:
                              description: The boot ID in the Node's status at the
                                time. The new kubelet reports another.
                              type: string
                            heardAt:
                              description: When that last grew.
                              format: date-time
                              type: string
                            installerBootID:
                              description: The boot ID of the installer's kernel.
                                No other boot may write under this claim.
                              type: string
                            written:
                              description: How many bytes of the image that installer
                                has written.
                              format: int64
                              type: integer
                          required:
                          - disk
                          - heardAt
                          - installerBootID
                          type: object
                        cleaned:
                          description: The media is no longer served.
                          type: boolean
                        cleanedAt:
                          description: Since when; the installer's time to reboot
                            counts from here.
                          format: date-time
                          type: string
                        id:
                          description: Names the media. Each boot attempt has another.
                          type: string
                        imageWritten:
                          description: The installer has filled the disk.
                          type: boolean
                        loaderStartedAt:
                          description: When the installer first called in.
                          format: date-time
                          type: string
                        machineUID:
                          description: The Machine that it was made for.
                          type: string
                        netboot:
                          description: A copy of that Machine's netboot settings,
                            with both images by digest once they are fetched.
                          properties:
                            architecture:
                              default: amd64
                              description: The host's processor.
                              enum:
                              - amd64
                              - arm64
                              type: string
                            bootProtocol:
                              default: PXE
                              description: |-
                                How the host gets to the installer: PXE (DHCP and TFTP), HTTP (UEFI HTTP boot) or VirtualMedia (an ISO that
                                the BMC mounts, which needs redfish).
                              enum:
                              - PXE
                              - HTTP
                              - VirtualMedia
                              type: string
                            cloudInit:
                              description: Your own settings for the first boot.
                              properties:
                                userDataConfigMapRef:
                                  description: 'Where the user data is kept, for instance
                                    a #cloud-config document.'
                                  properties:
                                    key:
                                      default: user-data
                                      description: The entry to read.
                                      type: string
                                    name:
                                      description: The ConfigMap's name.
                                      type: string
                                    namespace:
                                      description: The ConfigMap's namespace.
                                      type: string
                                  required:
                                  - name
                                  - namespace
                                  type: object
                              type: object
                            dhcpLeases:
                              description: The host's network cards and their addresses,
                                for the installer and for the new OS. PXE and HTTP
                                need one.
                              items:
                                description: DHCPLease names one network card, and
                                  gives it a fixed address.
                                properties:
                                  dns:
                                    description: The name servers to use.
                                    items:
                                      type: string
                                    type: array
                                  gateway:
                                    description: The network's router.
                                    type: string
                                  ipv4:
                                    description: The address for the card. Leave it
                                      out where another DHCP server gives it one.
                                    type: string
                                  mac:
                                    description: The card's hardware address.
                                    type: string
                                  subnetMask:
                                    description: The network's mask, such as 255.255.255.0.
                                      It is needed with ipv4.
                                    type: string
                                required:
                                - mac
                                type: object
                              maxItems: 16
                              type: array
                            image:
                              description: The OCI image that carries the disk, as
                                /disk/disk.img.gz. host.image and the configuration's
                                win over it.
                              type: string
                            netbootImage:
                              description: The OCI image with the boot loader and
                                installer, in place of the cluster's default.
                              type: string
                            netbootPullSecretRef:
                              description: A Docker config Secret with the login for
                                netbootImage, and of no use without it.
                              properties:
                                name:
                                  description: The Secret's name.
                                  minLength: 1
                                  type: string
                                namespace:
                                  description: The Secret's namespace.
                                  minLength: 1
                                  type: string
                              required:
                              - name
                              - namespace
                              type: object
                            pullSecretRef:
                              description: A Docker config Secret with the login for
                                image.
                              properties:
                                name:
                                  description: The Secret's name.
                                  minLength: 1
                                  type: string
                                namespace:
                                  description: The Secret's namespace.
                                  minLength: 1
                                  type: string
                              required:
                              - name
                              - namespace
                              type: object
                            redfish:
                              description: The host's BMC.
                              properties:
                                certFingerprint:
                                  description: |-
                                    The SHA-256 fingerprint of the BMC's certificate, as `kubectl berth bmc probe` prints it. It wins over the one
                                    pinned in the status.
                                  maxLength: 102
                                  pattern: ^([sS][hH][aA]256:)?[0-9a-fA-F]{2}(:?[0-9a-fA-F]{2}){31}$
                                  type: string
                                deviceID:
                                  default: "1"
                                  description: Which system to control, where the
                                    BMC has several.
                                  type: string
                                legacyTLS:
                                  description: Also offers TLS suites with RSA key
                                    exchange, which are all that some old BMCs have.
                                    The pin holds all the same.
                                  type: boolean
                                mediaBootTarget:
                                  description: The boot target that stands for virtual
                                    media, where Berth's own choice is wrong.
                                  enum:
                                  - Cd
                                  - UsbCd
                                  type: string
                                passwordRef:
                                  description: Where the account's password is kept.
                                  properties:
                                    key:
                                      default: password
                                      description: The entry to read.
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      type: string
                                    namespace:
                                      description: The Secret's namespace.
                                      type: string
                                  required:
                                  - name
                                  - namespace
                                  type: object
                                url:
                                  description: The BMC's address, up to but without
                                    /redfish/v1.
                                  type: string
                                username:
                                  description: The account to log in as.
                                  type: string
                              required:
                              - passwordRef
                              - url
                              - username
                              type: object
                            targetDisk:
                              description: |-
                                The device to overwrite, best given under /dev/disk/by-id. Without it the installer takes the only disk
                                that is eligible, and refuses if there are several.
                              type: string
                          required:
                          - image
                          type: object
                          x-kubernetes-validations:
                          - message: VirtualMedia requires redfish
                            rule: has(self.redfish) || !has(self.bootProtocol) ||
                              self.bootProtocol != 'VirtualMedia'
                        nodeName:
                          description: The Node that should appear in the end.
                          type: string
                        phase:
                          description: 'The step that the media is at: Preparing,
                            Attaching, Booting, Installing, Detaching or Released.'
                          type: string
                        phaseStartedAt:
                          description: When the current step began; its deadline counts
                            from here.
                          format: date-time
                          type: string
                        readinessStartedAt:
                          description: When the current step first found the BMC out
                            of reach or busy, as after a loss of power.
                          format: date-time
                          type: string
                        rebootRequestedAt:
                          description: When the installer was told to reboot.
                          format: date-time
                          type: string
                        released:
                          description: The media is ejected and the boot from disk
                            restored, or the BMC was given up on.
                          type: boolean
                        site:
                          description: A copy of the Machine's Site.
                          type: string
                        sourceName:
                          description: The ISO's name on that server. Berth leaves
                            it empty, since the name is a secret.
                          type: string
                        sourceServer:
                          description: The server that the host was told to boot from.
                          type: string
                        stagedDeleted:
                          description: The copy that was staged in the rack is gone.
                            Berth stages none.
                          type: boolean
                        wasOn:
                          description: The host's power was on when the operation
                            began. If it fails with the disk untouched, the host is
                            started again.
                          type: boolean
                        withoutTPM:
                          description: The installer found no TPM, so the new OS joins
                            with a key file.
                          type: boolean
                      required:
                      - id
                      - machineUID
                      - netboot
                      - phase
                      type: object
                    completedAt:
                      description: When it completed or failed.
                      format: date-time
                      type: string
                    conditions:
                      description: What was learnt about this host. It holds for this
                        operation only.
                      items:
                        description: Condition contains details for one aspect of
                          the current state of this API Resource.
                        properties:
                          lastTransitionTime:
                            description: |-
                              lastTransitionTime is the last time the condition transitioned from one status to another.
                              This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                            format: date-time
                            type: string
                          message:
                            description: |-
                              message is a human readable message indicating details about the transition.
                              This may be an empty string.
                            maxLength: 32768
                            type: string
                          observedGeneration:
                            description: |-
                              observedGeneration represents the .metadata.generation that the condition was set based upon.
                              For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                              with respect to the current state of the instance.
                            format: int64
                            minimum: 0
                            type: integer
                          reason:
                            description: |-
                              reason contains a programmatic identifier indicating the reason for the condition's last transition.
                              Producers of specific condition types may define expected values and meanings for this field,
                              and whether the values are considered a guaranteed API.
                              The value should be a CamelCase string.
                              This field may not be empty.
                            maxLength: 1024
                            minLength: 1
                            pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                            type: string
                          status:
                            description: status of the condition, one of True, False,
                              Unknown.
                            enum:
                            - "True"
                            - "False"
                            - Unknown
                            type: string
                          type:
                            description: type of condition in CamelCase or in foo.example.com/CamelCase.
                            maxLength: 316
                            pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                            type: string
                        required:
                        - lastTransitionTime
                        - message
                        - reason
                        - status
                        - type
                        type: object
                      type: array
                      x-kubernetes-list-map-keys:
                      - type
                      x-kubernetes-list-type: map
                    input:
                      description: What was decided at the start, and holds for every
                        retry.
                      properties:
                        hostImage:
                          description: The OS image that HostReplace installs. Empty
                            means the one that the host has.
                          type: string
                        providerRef:
                          description: The object behind host.external.machineRef,
                            as it then was.
                          properties:
                            apiGroup:
                              description: The object's API group.
                              type: string
                            generation:
                              description: The generation that was read.
                              format: int64
                              minimum: 1
                              type: integer
                            kind:
                              description: The object's kind.
                              type: string
                            name:
                              description: The object's name.
                              type: string
                            uid:
                              description: Tells the object from a later one of the
                                same name.
                              type: string
                          required:
                          - apiGroup
                          - generation
                          - kind
                          - name
                          - uid
                          type: object
                        provisioningFormat:
                          description: What that image reads at first boot.
                          enum:
                          - CloudInit
                          - Ignition
                          type: string
                        redfish:
                          description: The host's BMC, with its certificate's fingerprint
                            once that is known.
                          properties:
                            certFingerprint:
                              description: |-
                                The SHA-256 fingerprint of the BMC's certificate, as `kubectl berth bmc probe` prints it. It wins over the one
                                pinned in the status.
                              maxLength: 102
                              pattern: ^([sS][hH][aA]256:)?[0-9a-fA-F]{2}(:?[0-9a-fA-F]{2}){31}$
                              type: string
                            deviceID:
                              default: "1"
                              description: Which system to control, where the BMC
                                has several.
                              type: string
                            legacyTLS:
                              description: Also offers TLS suites with RSA key exchange,
                                which are all that some old BMCs have. The pin holds
                                all the same.
                              type: boolean
                            mediaBootTarget:
                              description: The boot target that stands for virtual
                                media, where Berth's own choice is wrong.
                              enum:
                              - Cd
                              - UsbCd
                              type: string
                            passwordRef:
                              description: Where the account's password is kept.
                              properties:
                                key:
                                  default: password
                                  description: The entry to read.
                                  type: string
                                name:
                                  description: The Secret's name.
                                  type: string
                                namespace:
                                  description: The Secret's namespace.
                                  type: string
                              required:
                              - name
                              - namespace
                              type: object
                            url:
                              description: The BMC's address, up to but without /redfish/v1.
                              type: string
                            username:
                              description: The account to log in as.
                              type: string
                          required:
                          - passwordRef
                          - url
                          - username
                          type: object
                        site:
                          description: The Machine's Site, whose metal controller
                            sees the operation through.
                          type: string
                      type: object
                    lastAttemptAt:
                      description: When it was last told to.
                      format: date-time
                      type: string
                    machineRef:
                      description: The Machine's name.
                      type: string
                    message:
                      description: What is happening, or why it failed.
                      type: string
                    observedGeneration:
                      description: The generation of the Machine that the work is
                        based on.
                      format: int64
                      type: integer
                    phase:
                      description: Pending, InProgress, Complete or Failed.
                      type: string
                    powerOrder:
                      description: 'The order to the power that has yet to show its
                        effect: GracefulShutdown, ForceOff or On.'
                      type: string
                    providerOperation:
                      description: The provider's handle on work that is under way.
                      properties:
                        operationID:
                          description: What the provider calls it.
                          type: string
                        provider:
                          description: Who is doing the work.
                          type: string
                        resumeToken:
                          description: Whatever else is needed to ask about it. Every
                            agent can read this, so it must hold no secret.
                          type: string
                      required:
                      - operationID
                      - provider
                      type: object
                    stage:
                      description: The step that it is at.
                      type: string
                    stageStartedAt:
                      description: When the stage began, where its deadline counts
                        from there.
                      format: date-time
                      type: string
                    startedAt:
                      description: When the work on this Machine began.
                      format: date-time
                      type: string
                    versionName:
                      description: For a NodeRepave, the configuration version that
                        it moves the host to, if that is not the one that it runs.
                      type: string
                  required:
                  - machineRef
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - machineRef
                x-kubernetes-list-type: map
              turns:
                description: |-
                  With a selector: the controller's record of whose turn has come, as runs in the order of the Machines' names.
                  40c1f2r7w means 40 complete, 1 failed, 2 running and 7 waiting; s stands for skipped.
                type: string
            type: object
        required:
        - spec
        type: object
    selectableFields:
    - jsonPath: .spec.machineRef
    served: true
    storage: true
    subresources:
      status: {}
