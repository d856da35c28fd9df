import { domains } from './domains.ts';
import { networks } from './networks.ts';
import { pools, volumes } from './storage.ts';

export const FIELD_SAMPLES = [pools, volumes, networks, domains];
