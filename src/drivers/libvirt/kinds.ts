import { domain } from './domain/kind.ts';
import { network } from './network.ts';
import { pool } from './pool.ts';
import { disk, volume } from './volume/kinds.ts';

export const KINDS = [pool, volume, disk, network, domain];
