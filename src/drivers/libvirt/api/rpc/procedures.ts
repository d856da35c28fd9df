/** The procedures of libvirt's remote protocol that vmctl calls. Numbers and field orders are part of its stable ABI. */
import { parameters } from './parameters.ts';
import {
  type Codec,
  hyper,
  int,
  list,
  nothing,
  opaque,
  optional,
  string,
  struct,
  uint,
  uuid,
  type ValueOf,
} from './xdr.ts';

export interface Procedure<Args, Result> {
  readonly number: number;
  readonly args: Codec<Args>;
  readonly result: Codec<Result>;
  /** It may occupy a daemon worker for seconds, so it is not sent on the connection for quick calls. */
  readonly slow: boolean;
}

function quick<Args, Result>(number: number, args: Codec<Args>, result: Codec<Result>): Procedure<Args, Result> {
  return { number, args, result, slow: false };
}

function slow<Args, Result>(number: number, args: Codec<Args>, result: Codec<Result>): Procedure<Args, Result> {
  return { number, args, result, slow: true };
}

/** `id` is -1 while it is not running. */
const domain = struct({ name: string, uuid, id: int });
const network = struct({ name: string, uuid });
const pool = struct({ name: string, uuid });
/** A snapshot or a checkpoint. */
const moment = struct({ name: string, domain });
const volume = struct({ pool: string, name: string, key: string });

export type DomainHandle = ValueOf<typeof domain>;
export type NetworkHandle = ValueOf<typeof network>;
export type PoolHandle = ValueOf<typeof pool>;
export type VolumeHandle = ValueOf<typeof volume>;

const flags = uint;
const listing = struct({ wanted: int, flags });
const definition = struct({ xml: string, flags });
const deviceChange = struct({ domain, xml: string, flags });
const addressQuery = struct({ domain, source: uint, flags });
const guestInterface = struct({
  name: string,
  mac: optional(string),
  addresses: list(struct({ family: int, address: string, prefix: uint })),
});

const lease = struct({
  bridge: string,
  /** In seconds, or 0 for a lease that never ends. */
  expires: hyper,
  family: int,
  mac: optional(string),
  iaid: optional(string),
  address: string,
  prefix: uint,
  hostname: optional(string),
  clientId: optional(string),
});
/** The leading counters, as the guest sees them. */
const traffic = struct({ rxBytes: hyper, rxPackets: hyper, rxErrors: hyper, rxDrops: hyper, txBytes: hyper });

const platform = {
  emulator: optional(string),
  arch: optional(string),
  machine: optional(string),
  type: optional(string),
};

export const connection = {
  authList: quick(66, nothing, list(int)),
  authPolkit: slow(70, nothing, int),
  open: quick(1, struct({ name: optional(string), flags }), nothing),
  uri: quick(110, nothing, string),
  capabilities: slow(7, nothing, string),
  domainCapabilities: slow(342, struct({ ...platform, flags }), string),
  compareCpu: slow(393, struct({ ...platform, xml: string, flags }), int),
  /** These two only tell that it exists. */
  secretByUuid: quick(141, uuid, nothing),
  filterByName: quick(175, string, nothing),
  supports: quick(60, int, int),
  /** Such as 9_000_000 for 9.0.0. */
  version: quick(157, nothing, hyper),
  /** The definition in a file of saved memory. */
  savedDefinition: slow(235, struct({ path: string, flags }), string),
};

export const hostDevices = {
  list: slow(285, listing, list(string)),
  xml: quick(114, struct({ name: string, flags }), string),
};

export const domains = {
  list: quick(273, listing, list(domain)),
  byUuid: quick(24, uuid, domain),
  byName: quick(23, string, domain),
  xml: quick(14, struct({ domain, flags }), string),
  define: quick(350, definition, domain),
  start: slow(9, domain, nothing),
  shutdown: slow(33, domain, nothing),
  powerOff: slow(12, domain, nothing),
  undefine: quick(231, struct({ domain, flags }), nothing),
  rename: quick(358, struct({ domain, name: optional(string), flags }), int),
  setMetadata: quick(
    264,
    struct({ domain, type: int, text: optional(string), key: optional(string), uri: optional(string), flags }),
    nothing,
  ),
  isPersistent: quick(151, domain, int),
  autostart: quick(15, domain, int),
  setAutostart: quick(29, struct({ domain, on: int }), nothing),
  addresses: quick(353, addressQuery, list(guestInterface)),
  /** The same procedure as `addresses`, but slow because it asks the guest agent. */
  agentAddresses: slow(353, addressQuery, list(guestInterface)),
  traffic: quick(65, struct({ domain, mac: string }), traffic),
  state: quick(212, struct({ domain, flags }), struct({ state: int, reason: int })),
  resume: slow(28, domain, nothing),
  wake: slow(267, struct({ domain, flags }), nothing),
  hasSavedMemory: quick(183, struct({ domain, flags }), int),
  dropSavedMemory: slow(184, struct({ domain, flags }), nothing),
  snapshots: quick(274, struct({ domain, wanted: int, flags }), list(moment)),
  snapshotXml: quick(186, struct({ snapshot: moment, flags }), string),
  isCurrentSnapshot: quick(271, struct({ snapshot: moment, flags }), int),
  createSnapshot: slow(185, struct({ domain, xml: string, flags }), moment),
  revertSnapshot: slow(192, struct({ snapshot: moment, flags }), nothing),
  deleteSnapshot: slow(193, struct({ snapshot: moment, flags }), nothing),
  /** These two ask the guest agent. No mount points means all. */
  freeze: slow(335, struct({ domain, mountPoints: list(string), flags }), int),
  thaw: slow(336, struct({ domain, mountPoints: list(string), flags }), int),
  checkpoints: quick(413, struct({ domain, wanted: int, flags }), list(moment)),
  checkpointXml: quick(412, struct({ checkpoint: moment, flags }), string),
  createCheckpoint: slow(411, struct({ domain, xml: string, flags }), moment),
  /** The leading fields. */
  diskInfo: slow(194, struct({ domain, target: string, flags }), struct({ allocation: hyper, capacity: hyper })),
  attach: slow(160, deviceChange, nothing),
  detach: slow(161, deviceChange, nothing),
  updateDevice: slow(174, deviceChange, nothing),
  setMemory: slow(204, struct({ domain, kibibytes: hyper, flags }), nothing),
  setVcpus: slow(199, struct({ domain, count: uint, flags }), nothing),
  /** These two go on with a stream. */
  openConsole: quick(201, struct({ domain, device: optional(string), flags }), nothing),
  screenshot: slow(211, struct({ domain, screen: uint, flags }), optional(string)),
  resizeDisk: slow(251, struct({ domain, target: string, bytes: hyper, flags }), nothing),
};

export const blockJobs = {
  /** `parameters` is the length of a list that vmctl leaves empty. */
  copy: slow(345, struct({ domain, target: string, xml: string, parameters: uint, flags }), nothing),
  /** Also makes the pivot of a copy. */
  end: slow(237, struct({ domain, target: string, flags }), nothing),
  info: slow(
    238,
    struct({ domain, target: string, flags }),
    struct({ found: int, type: int, bandwidth: hyper, done: hyper, total: hyper }),
  ),
};

/** The phases of version 3 of the migration protocol. Each hands a cookie to the next, which runs on the other host. */
export const migration = {
  begin: slow(302, struct({ domain, parameters, flags }), struct({ cookie: opaque, xml: string })),
  prepare: slow(303, struct({ parameters, cookie: opaque, flags }), struct({ cookie: opaque, uri: optional(string) })),
  perform: slow(305, struct({ domain, peer: optional(string), parameters, cookie: opaque, flags }), opaque),
  finish: slow(306, struct({ parameters, cookie: opaque, flags, cancelled: int }), struct({ domain, cookie: opaque })),
  confirm: slow(307, struct({ domain, parameters, cookie: opaque, flags, cancelled: int }), nothing),
  /** These two are for any job of a domain. `type` is 0 if it has none. */
  job: slow(298, struct({ domain, flags }), struct({ type: int, parameters })),
  abort: slow(164, domain, nothing),
};

export const networks = {
  list: quick(283, listing, list(network)),
  byUuid: quick(47, uuid, network),
  byName: quick(46, string, network),
  xml: quick(43, struct({ network, flags }), string),
  define: quick(41, string, network),
  start: slow(39, network, nothing),
  startTransient: slow(40, string, network),
  stop: slow(42, network, nothing),
  undefine: quick(49, network, nothing),
  isActive: quick(152, network, int),
  autostart: quick(44, network, int),
  setAutostart: quick(48, struct({ network, on: int }), nothing),
  leases: quick(341, struct({ network, mac: optional(string), wanted: int, flags }), list(lease)),
  update: slow(291, struct({ network, command: uint, section: uint, parent: int, xml: string, flags }), nothing),
};

export const pools = {
  list: quick(281, listing, list(pool)),
  byUuid: quick(85, uuid, pool),
  byName: quick(84, string, pool),
  xml: quick(88, struct({ pool, flags }), string),
  byFolder: quick(391, string, pool),
  define: quick(77, definition, pool),
  /** Starts a pool that has no definition, and that is gone once it is stopped. */
  startTransient: slow(76, definition, pool),
  build: slow(79, struct({ pool, flags }), nothing),
  start: slow(78, struct({ pool, flags }), nothing),
  stop: slow(80, pool, nothing),
  erase: slow(81, struct({ pool, flags }), nothing),
  undefine: quick(82, pool, nothing),
  refresh: slow(83, struct({ pool, flags }), nothing),
  info: quick(87, pool, struct({ state: uint, capacity: hyper, allocation: hyper, available: hyper })),
  isActive: quick(154, pool, int),
  autostart: quick(89, pool, int),
  setAutostart: quick(90, struct({ pool, on: int }), nothing),
  volumes: quick(282, struct({ pool, wanted: int, flags }), list(volume)),
};

export const volumes = {
  byName: quick(95, struct({ pool, name: string }), volume),
  byPath: quick(97, string, volume),
  xml: quick(99, struct({ volume, flags }), string),
  create: slow(93, struct({ pool, xml: string, flags }), volume),
  copy: slow(125, struct({ pool, xml: string, original: volume, flags }), volume),
  delete: slow(94, struct({ volume, flags }), nothing),
  resize: slow(260, struct({ volume, bytes: hyper, flags }), nothing),
  download: slow(209, struct({ volume, offset: hyper, length: hyper, flags }), nothing),
  upload: slow(208, struct({ volume, offset: hyper, length: hyper, flags }), nothing),
};

/** The leading fields of an error reply. */
export const remoteError = struct({ code: int, domain: int, message: optional(string) });
export const streamHole = struct({ length: hyper, flags });
