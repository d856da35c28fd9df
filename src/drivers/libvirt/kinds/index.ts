import { domain } from './domain/kind.ts';
import { network } from './network/kind.ts';
import { pool } from './pool/kind.ts';
import { disk, volume } from './volume/kinds.ts';
import { seed } from './volume/seed.ts';

export const KINDS = [pool, volume, disk, seed, network, domain];
