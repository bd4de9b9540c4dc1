      <kahaDB directory="$data/kahadb" indexWriteBatchSize="10000">$locker
      </kahaDB>
